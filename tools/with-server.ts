// Runs a TypeScript file of the checkout with a Redis server at hand: with-server.ts FILE [ARGUMENTS...]
import { resolve } from 'node:path'
import { ensureServer } from './servers'

try {
  process.env.BREAKWATER_SERVER = ensureServer()
} catch {
  // The file may have been given an address. If it does need a server, it fails with the install command.
}

// The file takes over this process, so signals and the exit code need no forwarding.
process.argv.splice(1, 2, resolve(process.argv[2]))
require('node:module').runMain()
