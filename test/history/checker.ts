import { fork } from 'node:child_process'
import { mkdtempSync, rmSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import type { Target } from '../support/clients'
import { TYPESCRIPT } from '../support/typescript'
import { eventually } from '../support/wait'
import { now, type Operation, type Span, staleReads } from './check'
import type { Guard } from './guards'

const PROCESSES = 4
const PATIENCE = { timeout: 60_000 }

/** What a scenario can ask of the fleet while it runs. */
export interface Traffic {
  /** Resolves once the fleet has made this many more operations. */
  operations(count: number): Promise<void>
  /** Resolves once every process has found Redis down since `cause` began. */
  outage(cause: () => unknown): Promise<void>
  /** Resolves once every process has had hits from Redis again, and has no invalidation pending. */
  recovery(): Promise<void>
  /** Runs a fault in which Redis may lose writes that it confirmed, and waits for the recovery. */
  failover(cause: () => Promise<unknown>): Promise<void>
}

export interface Run {
  target: Target
  seed: number
  without?: Guard
  during(traffic: Traffic): Promise<unknown>
}

function startWorker() {
  const child = fork(join(__dirname, 'worker.ts'), { execArgv: TYPESCRIPT })
  const worker = { child, progress: undefined, result: undefined }
  child.on('message', (message) => Object.assign(worker, message))
  return worker
}

/** Four processes, which serve one run after another. Two use node-redis, except with Sentinel, and two ioredis. */
export function startChecker() {
  const workers = Array.from({ length: PROCESSES }, startWorker)
  const all = (holds: (worker, at: number) => unknown) => eventually(() => workers.every(holds), PATIENCE)
  const total = () => workers.reduce((sum, { progress }) => sum + progress.operations, 0)

  function grows(counter: 'outages' | 'redisHits') {
    const before = workers.map(({ progress }) => progress[counter])
    return () => all(({ progress }, at) => progress[counter] > before[at])
  }

  function trafficOf(failovers: Span[]): Traffic {
    const traffic: Traffic = {
      async operations(count) {
        const goal = total() + count
        await eventually(() => total() >= goal || workers.some(({ result }) => result), { timeout: 600_000 })
      },
      async outage(cause) {
        const noticed = grows('outages')
        await cause()
        await noticed()
      },
      async recovery() {
        // Twice, since the first report may count hits from before the fault.
        await grows('redisHits')()
        await grows('redisHits')()
        const unwell = new Set(workers)
        await eventually(() => {
          for (const worker of unwell) if (worker.progress.isWell) unwell.delete(worker)
          return unwell.size === 0
        }, PATIENCE)
      },
      async failover(cause) {
        const start = now()
        await traffic.outage(cause)
        await traffic.recovery()
        failovers.push({ start, end: now() })
      },
    }
    return traffic
  }

  async function run({ during, ...orders }: Run) {
    const folder = mkdtempSync(join(tmpdir(), 'breakwater-origin-'))
    const failovers: Span[] = []
    try {
      workers.forEach((worker, process) => {
        worker.progress = worker.result = undefined
        worker.child.send({ ...orders, folder, process })
      })
      await all(({ progress }) => progress)
      await during(trafficOf(failovers))
    } finally {
      for (const { child } of workers) child.send('stop')
      await all(({ result }) => result)
      rmSync(folder, { recursive: true })
    }
    const history: Operation[] = workers.flatMap(({ result }) => result.history)
    const count = (wanted: Operation['kind']) => history.filter(({ kind }) => kind === wanted).length
    return {
      counts: { gets: count('get'), confirmed: count('confirmed'), rejected: count('rejected') },
      staleReads: staleReads(history, failovers),
      /** Hung calls, unexpected errors and unhandled rejections. */
      faults: workers.flatMap(({ result }): string[] => result.faults),
    }
  }

  return {
    run,
    stop() {
      for (const { child } of workers) child.kill('SIGKILL')
    },
  }
}

export type Checker = ReturnType<typeof startChecker>
