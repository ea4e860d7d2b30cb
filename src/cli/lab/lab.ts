import { type ChildProcess, fork } from 'node:child_process'
import { setTimeout as sleep } from 'node:timers/promises'
import { build } from 'hdr-histogram-js'
import { ignore } from '../../errors'
import type { Kind } from '../../observe/verdict'
import type { Client } from '../connect'
import { type PrivateServer, startServer } from '../server'
import { Fleet } from '../watch/fleet'
import { Database } from './database'
import { clock, type FromWorker, type Tally, type ToWorker, WORKER_COMMAND } from './protocol'
import { CONTESTED, type Defence, type Plan, randomBelow } from './scenarios'
import { seed } from './seed'
import { CACHE, connectLab, openService, PREFIX } from './service'

export interface Run {
  defences: Defence[]
  peakLoadsPerSecond: number
  totalLoads: number
  loadsByKind: Database['loadsByKind']
  p99Ms: number
  requests: number
  failed: number
  degraded: number
  stale: number
  offeredPerSecond: number
  fullRate: boolean
  /** What `breakwater watch` would have said, a moment into the storm. */
  verdict: Kind
  /** Every 100 ms, the loads of the second before. */
  loadsPerSecond: number[]
}

const PROGRESS_MS = 250
const VERDICT_AFTER_MS = 2500
const FULL_RATE = 0.98

/** A private Redis and the application's processes. The modelled database is here, so that they all share it. */
export class Lab {
  private readonly workers: ChildProcess[]
  /** Rejects when a worker ends. */
  private readonly lost: Promise<never>
  private database?: Database

  private constructor(
    private readonly server: PrivateServer,
    processes: number,
  ) {
    // The command's own entry is the one file that is sure to exist, whether it is source, built or bundled.
    this.workers = Array.from({ length: processes }, () => fork(process.argv[1], [WORKER_COMMAND]))
    this.lost = new Promise((_, reject) => {
      for (const worker of this.workers) {
        // Unless it never started, an error is a message to one that has just ended, and its exit says more.
        worker.on('error', (error) => worker.pid === undefined && reject(error))
        worker.on('exit', (code, signal) => reject(new Error(`a process of the lab ended with ${signal ?? code}`)))
        worker.on('message', (message: FromWorker) => {
          if (message.type !== 'queries') return
          const replies = message.queries.map(([id, atMs]) => this.database?.query(id, atMs) ?? 'overloaded')
          worker.send({ type: 'replies', replies } satisfies ToWorker)
        })
      }
    })
    this.lost.catch(ignore)
  }

  static async open(processes: number): Promise<Lab> {
    return new Lab(await startServer(), processes)
  }

  async close(): Promise<void> {
    for (const worker of this.workers) worker.kill()
    await this.server.stop()
  }

  async run(plan: Plan, onProgress: (loadsPerSecond: number[]) => void): Promise<Run> {
    const { server } = this
    await server.restart()
    const redis = await connectLab(server.port)
    const database = new Database(plan)
    const ended = new AbortController()
    let progress: NodeJS.Timeout | undefined
    this.database = database
    try {
      await this.ask('ready', (index) => ({ type: 'prepare', plan, port: server.port, index }))
      const at = await seed(redis, plan)
      const stormAt = Date.now() + at - clock() + plan.stormAtMs
      progress = setInterval(
        () => onProgress(database.load(Math.min(plan.durationMs, clock() - at)).steps),
        PROGRESS_MS,
      )
      const [answers] = await Promise.all([
        this.ask('done', () => ({ type: 'start', at })),
        sleep(stormAt - Date.now()).then(() => this.strike(redis, plan, database, at + plan.durationMs, ended.signal)),
      ])
      const { verdict } = await new Fleet(redis, PREFIX).look(stormAt + VERDICT_AFTER_MS)
      const tallies = answers.map(({ tally }) => tally)
      return resultOf(plan, database, tallies, verdict.kind)
    } finally {
      ended.abort()
      clearInterval(progress)
      redis.disconnect()
    }
  }

  /** The part of a storm that comes from neither the traffic nor a TTL. */
  private async strike(redis: Client, plan: Plan, database: Database, endAt: number, signal: AbortSignal) {
    if (plan.scenario === 'outage') await this.server.kill()
    if (plan.scenario !== 'stale-write') return
    // The writer loads nothing, so it must not take a share of the budget.
    const defences = plan.defences.filter((defence) => defence !== 'budget')
    const service = openService(redis, { ...plan, defences }, async () => null)
    const products = service.products(CACHE)
    try {
      while (clock() < endAt && !signal.aborted) {
        const row = database.update(1 + randomBelow(CONTESTED.rows))
        const pace = sleep(1000 / CONTESTED.updatesPerSecond)
        await products.invalidate(row.id)
        for (const worker of this.workers) worker.send({ type: 'updated', row } satisfies ToWorker)
        await pace
      }
    } finally {
      await service.close()
    }
  }

  /** Sends each worker a message, and waits for an answer of this type from each. */
  private ask<Type extends FromWorker['type']>(type: Type, messageFor: (index: number) => ToWorker) {
    type Answer = Extract<FromWorker, { type: Type }>
    const answers = this.workers.map(
      (worker, index) =>
        new Promise<Answer>((resolve) => {
          worker.on('message', function listen(message: FromWorker) {
            if (message.type !== type) return
            worker.off('message', listen)
            resolve(message as Answer)
          })
          worker.send(messageFor(index))
        }),
    )
    return Promise.race([Promise.all(answers), this.lost])
  }
}

function resultOf(plan: Plan, database: Database, tallies: Tally[], verdict: Kind): Run {
  const histogram = build({ numberOfSignificantValueDigits: 3 })
  for (const { latencies } of tallies) for (const latency of latencies) histogram.recordValue(latency)
  const total = (name: 'failed' | 'degraded' | 'stale') => tallies.reduce((sum, tally) => sum + tally[name], 0)
  const { peak, steps } = database.load(plan.durationMs)
  const offeredPerSecond = Math.round((histogram.totalCount * 1000) / plan.durationMs)
  return {
    defences: plan.defences,
    peakLoadsPerSecond: peak,
    totalLoads: Object.values(database.loadsByKind).reduce((sum, loads) => sum + loads),
    loadsByKind: database.loadsByKind,
    p99Ms: histogram.getValueAtPercentile(99) / 1000,
    requests: histogram.totalCount,
    failed: total('failed'),
    degraded: total('degraded'),
    stale: total('stale'),
    offeredPerSecond,
    fullRate: offeredPerSecond >= plan.rate * FULL_RATE,
    verdict,
    loadsPerSecond: steps,
  }
}
