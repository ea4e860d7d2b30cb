#!/usr/bin/env node
import { Command } from 'commander'
import { messageOf } from '../errors'
import { addBench } from './bench/command'
import { addDoctor } from './doctor/command'
import { addExport } from './export'
import { addInstall } from './install'
import { addLab } from './lab/command'
import { errorLine } from './terminal'
import { addWatch } from './watch/command'

const program = new Command('breakwater')
  .description('Redis scripts and a read-through cache that keep a database standing')
  .version(require('../../package.json').version)
  .helpOption('--help', 'show this help')
  .configureOutput({ outputError: (message, write) => write(errorLine(message.replace(/^error: /, ''))) })

addBench(program)
addInstall(program)
addExport(program)
addLab(program)
addWatch(program)
addDoctor(program)

program.parseAsync().catch((error) => {
  process.stderr.write(errorLine(messageOf(error)))
  process.exitCode = 1
})
