import { chunks, type Failed, MAX_BATCH } from '../../scripts/runner'
import type { Scripts } from '../../scripts/scripts'
import type { Workload } from './workload'

/** Throws the first failure of a batch, or its first outcome that would make the measurement something else. */
export function expectAll<T extends { status: string }>(outcomes: (T | Failed)[], ...statuses: T['status'][]): T[] {
  for (const outcome of outcomes) {
    if ('error' in outcome) throw outcome.error
    if (!statuses.includes(outcome.status)) {
      throw new Error(`expected ${statuses.join(' or ')} but got ${outcome.status}; is the server evicting keys?`)
    }
  }
  return outcomes as T[]
}

/** Names every key that one test uses, so that they can be removed without scanning a server that holds others. */
export class Keyspace {
  readonly keys: string[]
  /** The key of a test that needs only one: a ranking, a filter, a budget or a stream. */
  readonly single: string
  private position = 0
  private unused = 0

  constructor(
    private readonly prefix: string,
    private readonly workload: Workload,
  ) {
    this.keys = workload.ids.map((id) => `${prefix}id:${id}`)
    this.single = `${prefix}single`
  }

  /** The workload's next key. */
  readonly next = (): string => {
    const { order } = this.workload
    return this.keys[order[this.position++ % order.length]]
  }

  /** A key that nothing has touched: a certain miss. */
  readonly nextUnused = (): string => `${this.prefix}new:${this.unused++}`

  async remove(scripts: Scripts): Promise<void> {
    const remove = async (keys: string[]) => expectAll(await scripts.invalidateMany(keys), 'removed', 'absent')
    // It removes the single key whatever that holds, and with it the other keys of a filter.
    await scripts.bloomDiscard(this.single)
    for (const keys of chunks(this.keys)) await remove(keys)
    const used = this.unused
    for (this.unused = 0; this.unused < used; ) await remove(take(MAX_BATCH, this.nextUnused))
  }
}

export function take<T>(count: number, next: () => T): T[] {
  const items = new Array<T>(count)
  for (let at = 0; at < count; at++) items[at] = next()
  return items
}
