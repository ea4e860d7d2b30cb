import { mkdirSync, writeFileSync } from 'node:fs'
import { join } from 'node:path'
import type { Command } from 'commander'
import { pack } from '../scripts/pack.generated'
import { functionsLibrary, scriptNames } from './functions'
import { printable } from './terminal'

export function addExport(program: Command): void {
  program
    .command('export')
    .description('write the scripts, their manifest and the Functions library into a folder')
    .argument('<dir>', 'the folder; it is made if need be')
    .action(exportPack)
}

function exportPack(dir: string): void {
  const manifest = Object.fromEntries(scriptNames.map((name) => [name, { file: `${name}.lua`, sha: pack[name].sha }]))
  // The library has a folder of its own, so that *.lua matches only what SCRIPT LOAD takes.
  mkdirSync(join(dir, 'functions'), { recursive: true })
  for (const name of scriptNames) writeFileSync(join(dir, manifest[name].file), pack[name].source)
  writeFileSync(join(dir, 'manifest.json'), `${JSON.stringify(manifest, null, 2)}\n`)
  writeFileSync(join(dir, 'functions', 'breakwater.lua'), functionsLibrary())
  console.log(`Wrote ${scriptNames.length} scripts, manifest.json and functions/breakwater.lua to ${printable(dir)}`)
}
