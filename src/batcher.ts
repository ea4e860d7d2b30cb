import { MAX_BATCH } from './scripts/runner'

/** A smaller batch is not worth a write of its own. */
export const SMALL_BATCH = 32

/**
 * Decides when a breakwater's batches leave, and sends those that are due in one write. With nothing in flight it sends
 * as soon as the current code has run, so a lone caller pays no delay. Otherwise it waits for the end of the event
 * loop's turn, and so also gathers the calls of separate callbacks, such as an HTTP server's.
 */
export class Outbox {
  inFlight = 0
  private due: (() => void)[] = []

  constructor(private readonly together: (send: () => void) => void) {}

  schedule(flush: () => void): void {
    if (this.due.push(flush) > 1) return
    if (this.inFlight === 0) process.nextTick(this.flushDue)
    else setImmediate(this.flushDue)
  }

  /** Turns a function over many items, which answers in order, into one over a single item. */
  batched<In, Out>(call: (items: In[]) => Promise<Out[]>, keepsWhole = false): (item: In) => Promise<Out> {
    const send = (calls: { item: In; resolve(outcome: Out): void; reject(error: unknown): void }[]) =>
      call(calls.map(({ item }) => item)).then(
        (outcomes) => {
          for (let at = 0; at < calls.length; at++) calls[at].resolve(outcomes[at])
        },
        (error) => {
          for (const { reject } of calls) reject(error)
        },
      )
    const batcher = new Batcher(this, send, keepsWhole)
    return (item) => new Promise((resolve, reject) => batcher.add({ item, resolve, reject }))
  }

  private readonly flushDue = (): void => {
    const { due } = this
    this.due = []
    if (due.length === 1) due[0]()
    else {
      this.together(() => {
        for (const flush of due) flush()
      })
    }
  }
}

/**
 * Gathers a tick's items into one call. Unless it `keepsWhole`, a batch leaves early once it is half as large as what is
 * in flight, so that Redis works on one half of a crowd while the process handles the other.
 */
export class Batcher<Item> {
  most = MAX_BATCH
  private items: Item[] = []
  private isScheduled = false
  private itemsInFlight = 0

  /** `send` must not reject. */
  constructor(
    private readonly outbox: Outbox,
    private readonly send: (items: Item[]) => Promise<void>,
    private readonly keepsWhole: boolean,
  ) {}

  add(item: Item): void {
    const size = this.items.push(item)
    if (size >= this.most || (size >= SMALL_BATCH && 2 * size >= this.itemsInFlight && !this.keepsWhole)) this.flush()
    else if (!this.isScheduled) {
      this.isScheduled = true
      this.outbox.schedule(this.flushScheduled)
    }
  }

  private readonly flushScheduled = (): void => {
    this.isScheduled = false
    if (this.items.length > 0) this.flush()
  }

  private flush(): void {
    const { items, outbox } = this
    this.items = []
    this.itemsInFlight += items.length
    outbox.inFlight++
    void this.send(items).then(() => {
      this.itemsInFlight -= items.length
      outbox.inFlight--
    })
  }
}
