import { nextTick } from 'node:process'
import type { Connection } from './client/connection'
import { MAX_BATCH } from './scripts/runner'

/** Fewer items are not worth a write of their own. */
export const SMALL_BATCH = 32

/** Given a call's outcome. It must not throw: the rest of its batch comes after it. */
export type Done<Outcome> = (outcome: Outcome) => void

interface Due {
  readonly keepsWhole: boolean
  flush(): void
}

/**
 * Decides when a breakwater's batches leave, and sends those that leave together in one write.
 *
 * A lone caller's goes as soon as the current code has run. Among others it waits for the end of the event loop's turn,
 * and so also gathers the calls of separate callbacks, such as an HTTP server's. Once half as many items are waiting as
 * are in flight they leave early, so that Redis works on one half of a crowd while the process handles the other.
 */
export class Outbox {
  inFlight = 0
  /** The items that may leave early. */
  waiting = 0
  private due: Due[] = []
  private isScheduled = false
  private sentLately = 0
  private readonly leastEarly: number

  constructor(private readonly connection: Connection) {
    // In Cluster a batch is a write to each primary, and there are three at least.
    this.leastEarly = connection.isCluster ? 3 * SMALL_BATCH : SMALL_BATCH
  }

  /** Turns a function over many items, which answers in order and never rejects, into one over a single item. */
  batched<In, Out>(call: (items: In[]) => Promise<Out[]>, keepsWhole = false): (item: In, done: Done<Out>) => void {
    const send = (calls: { item: In; done: Done<Out> }[]) =>
      call(calls.map(({ item }) => item)).then((outcomes) => {
        for (let at = 0; at < calls.length; at++) calls[at].done(outcomes[at])
      })
    const batcher = new Batcher(this, send, keepsWhole)
    return (item, done) => batcher.add({ item, done })
  }

  schedule(batch: Due): void {
    this.due.push(batch)
    if (this.isScheduled) return
    this.isScheduled = true
    nextTick(this.afterTick)
  }

  addWaiting(): void {
    if (++this.waiting < this.leastEarly || 2 * this.waiting < this.inFlight) return
    const { due } = this
    this.due = due.filter(({ keepsWhole }) => keepsWhole)
    this.send(due.filter(({ keepsWhole }) => !keepsWhole))
  }

  private readonly afterTick = (): void => {
    if (this.due.length > 0 && (this.inFlight > 0 || this.sentLately > 1)) setImmediate(this.sendAll)
    else this.sendAll()
  }

  private readonly sendAll = (): void => {
    const { due } = this
    this.isScheduled = false
    if (due.length === 0) return
    this.due = []
    this.send(due)
  }

  private send(batches: Due[]): void {
    const before = this.inFlight
    if (batches.length === 1) batches[0].flush()
    else {
      this.connection.together(() => {
        for (const batch of batches) batch.flush()
      })
    }
    this.sentLately = this.inFlight - before
  }
}

/** Gathers items of one kind into one call. If it `keepsWhole`, they do not leave early. */
export class Batcher<Item> {
  most = MAX_BATCH
  private items: Item[] = []

  /** `send` must not reject. */
  constructor(
    private readonly outbox: Outbox,
    private readonly send: (items: Item[]) => Promise<void>,
    readonly keepsWhole: boolean,
  ) {}

  add(item: Item): void {
    const size = this.items.push(item)
    if (size === 1) this.outbox.schedule(this)
    if (!this.keepsWhole) this.outbox.addWaiting()
    if (this.items.length >= this.most) this.flush()
  }

  flush(): void {
    const { items, outbox } = this
    const { length } = items
    if (length === 0) return
    this.items = []
    if (!this.keepsWhole) outbox.waiting -= length
    outbox.inFlight += length
    void this.send(items).then(() => {
      outbox.inFlight -= length
    })
  }
}
