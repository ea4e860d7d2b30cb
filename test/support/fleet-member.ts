// The child process that fleet.ts forks.
import { setTimeout as sleep } from 'node:timers/promises'
import { Redis } from 'ioredis'
import { createBreakwater } from '../../src'

const { port, options } = JSON.parse(process.argv[2])
const redis = new Redis(port, '127.0.0.1')
redis.on('error', () => {})
const context = {
  redis,
  breakwater: createBreakwater({ redis, ...options }),
  state: {},
  sleep,
  /** Milliseconds on a clock that all the processes of a machine share. */
  now: () => Number(process.hrtime.bigint()) / 1e6,
}

process.on('message', async ({ call, source, args }) => {
  try {
    process.send({ call, result: await new Function(`return ${source}`)()(context, ...args) })
  } catch (error) {
    process.send({ call, error })
  }
})
process.on('disconnect', () => process.exit())
