// Puts Redis servers into the checkout's ignored .servers/ folder, without root and without changing the system.
import { execFileSync } from 'node:child_process'
import {
  existsSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs'
import { join } from 'node:path'
import { findOnPath, findServer, noServerError } from '../src/cli/server'

const SERVERS = join(__dirname, '..', '.servers')
const DEFAULT_SPEC = 'redis-server=8'
const DEBIAN_PACKAGES = ['redis-tools', 'libjemalloc2', 'liblzf1', 'libatomic1']
const DEBIAN_BINARY = join(SERVERS, 'debian', 'bin', 'redis-server')

/** The path of a server: the one on PATH, else one installed earlier, else a new one by the first route that works. */
export function ensureServer(): string {
  const found = findServer() ?? [condaBinary(DEFAULT_SPEC), DEBIAN_BINARY].find(existsSync)
  if (found) return found
  for (const install of [() => installFromConda(DEFAULT_SPEC), installFromDebian]) {
    try {
      return install()
    } catch (error) {
      console.error((error as Error).message.trim())
    }
  }
  throw noServerError()
}

function condaBinary(spec: string): string {
  return join(SERVERS, spec.replace('=', '-'), 'bin', spec.split('=')[0])
}

/** `spec` is a conda-forge package and version, such as `redis-server=6.2`. */
export function installFromConda(spec: string): string {
  const binary = condaBinary(spec)
  if (existsSync(binary)) return binary
  const conda = findOnPath('micromamba', 'mamba', 'conda')
  if (!conda) throw new Error('Neither micromamba nor conda is on PATH.')
  console.error(`Installing ${spec} from conda-forge into .servers/`)
  const prefix = join(binary, '..', '..')
  rmSync(prefix, { recursive: true, force: true })
  run(conda, ['create', '--yes', '--quiet', '--prefix', prefix, '--override-channels', '-c', 'conda-forge', spec])
  return binary
}

function installFromDebian(): string {
  if (!findOnPath('apt-get')) throw new Error('apt-get is not on PATH.')
  console.error("Unpacking Debian's Redis into .servers/")
  mkdirSync(SERVERS, { recursive: true })
  const work = mkdtempSync(join(SERVERS, 'download-'))
  try {
    const root = join(work, 'root')
    for (const folder of ['lists/partial', 'cache', 'root/bin']) mkdirSync(join(work, folder), { recursive: true })
    // A private state and cache are what let apt run without root.
    const apt = ['-qq', '-o', `Dir::State::Lists=${work}/lists`, '-o', `Dir::Cache=${work}/cache`]
    run('apt-get', [...apt, 'update'], work)
    run('apt-get', [...apt, 'download', ...DEBIAN_PACKAGES], work)
    for (const file of readdirSync(work)) if (file.endsWith('.deb')) run('dpkg', ['-x', file, root], work)
    // Debian ships one binary, which acts as the server when it is run under that name.
    symlinkSync('redis-check-rdb', join(root, 'usr/bin/redis-server'))
    for (const program of ['redis-server', 'redis-cli']) {
      writeFileSync(join(root, 'bin', program), launcher(program), { mode: 0o755 })
    }
    run(join(root, 'bin/redis-server'), ['--version'])
    renameSync(root, join(SERVERS, 'debian'))
    return DEBIAN_BINARY
  } finally {
    rmSync(work, { recursive: true, force: true })
  }
}

function launcher(program: string): string {
  return `#!/bin/sh
usr="$(dirname "$0")/../usr"
for lib in "$usr"/lib/*-linux-*; do LD_LIBRARY_PATH="$lib" exec "$usr/bin/${program}" "$@"; done
`
}

function run(program: string, args: string[], cwd?: string): void {
  execFileSync(program, args, { cwd, stdio: 'pipe' })
}
