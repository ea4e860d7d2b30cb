import { randomBytes } from 'node:crypto'
import { adapt } from '../../client/adapt'
import { ignore, messageOf } from '../../errors'
import { Runner } from '../../scripts/runner'
import { typedScripts } from '../../scripts/scripts'
import { type ConnectionFlags, connect } from '../connect'
import { showProgress } from '../terminal'
import { drive } from './drive'
import { Keyspace, take } from './keyspace'
import { progressOf, type Result } from './report'
import { type Lane, type Run, type Test, withTextbookUnlock } from './tests'
import { syntheticWorkload, type Workload } from './workload'

export interface Plan {
  workload: Workload
  valueBytes: number
  pipeline: number
  /** A test ends at whichever of these two comes first. */
  keys: number
  durationMs: number
  /** Keys a second. */
  rate?: number
  signal: AbortSignal
}

/** Enough for the compiler to settle, so that the first test is not the slowest for being first. */
const WARM_UP = { workload: syntheticWorkload(100, 0, 1000), keys: 10_000, durationMs: 250 }

/** Runs tests over a set of connections, under a prefix that no other run shares. */
export class Bench {
  private readonly prefix = `breakwater-bench:${randomBytes(6).toString('hex')}:`
  private readonly lanes: Lane[] = []

  /** One by one, so that a wrong address or password costs one attempt. */
  async open(flags: ConnectionFlags, clients: number, signal: AbortSignal): Promise<void> {
    while (this.lanes.length < clients) {
      signal.throwIfAborted()
      const redis = withTextbookUnlock(await connect(flags))
      const runner = new Runner(adapt(redis))
      this.lanes.push({ redis, runner, scripts: typedScripts(runner) })
    }
    await this.lanes[0].runner.preload()
  }

  async serverVersion(): Promise<string> {
    const info = await this.lanes[0].redis.info('server').catch(() => '')
    const valkey = /valkey_version:(\S+)/.exec(info)?.[1]
    return valkey ? `Valkey ${valkey}` : `Redis ${/redis_version:(\S+)/.exec(info)?.[1] ?? 'of unknown version'}`
  }

  async measure(test: Test, plan: Plan): Promise<Result> {
    try {
      const [keys, durationMs] = [Math.min(plan.keys, WARM_UP.keys), Math.min(plan.durationMs, WARM_UP.durationMs)]
      await this.run(test, { ...plan, workload: WARM_UP.workload, keys, durationMs })
      return await this.run(test, plan)
    } catch (error) {
      throw new Error(`${test.name} failed: ${messageOf(error)}`)
    } finally {
      showProgress('')
    }
  }

  close(): void {
    for (const { redis } of this.lanes) redis.disconnect()
  }

  private async run(test: Test, plan: Plan): Promise<Result> {
    const { width } = test
    const [first] = this.lanes
    const space = new Keyspace(this.prefix, plan.workload)
    const run: Run = { space, width, value: 'x'.repeat(plan.valueBytes), tokens: new Map() }
    const callers = this.lanes.flatMap((lane) => take(plan.pipeline, () => () => test.call(lane, run)))
    try {
      await test.prepare?.(first, run)
      const timing = await drive(callers, {
        calls: Math.ceil(plan.keys / width),
        durationMs: plan.durationMs,
        rate: plan.rate && plan.rate / width,
        signal: plan.signal,
        onProgress(calls, ms) {
          const keys = calls * width
          showProgress(progressOf(test.name, Math.max(keys / plan.keys, ms / plan.durationMs), (keys * 1000) / ms))
        },
      })
      await space.remove(first.scripts)
      const keys = timing.calls * width
      return { test: test.name, keys, keysPerSecond: keys / timing.seconds, ...timing, loads: run.loads }
    } catch (error) {
      // If the server is what failed, its error says more than this one would, and the keys expire.
      await space.remove(first.scripts).catch(ignore)
      throw error
    }
  }
}
