import { MAX_BATCH } from './scripts/runner'

/**
 * Gathers a tick's items into one call. With nothing in flight it sends as soon as the current code has run, so a lone
 * caller pays no delay. Otherwise it waits for the end of the event loop's turn, and so also gathers the items of
 * separate callbacks, such as an HTTP server's.
 */
export class Batcher<Item> {
  private items: Item[] = []
  private scheduled = false
  private inFlight = 0

  /** `send` must not reject. */
  constructor(
    private readonly send: (items: Item[]) => Promise<void>,
    private readonly size = MAX_BATCH,
  ) {}

  add(item: Item): void {
    if (this.items.push(item) >= this.size) this.flush()
    else if (!this.scheduled) {
      this.scheduled = true
      if (this.inFlight === 0) process.nextTick(this.flushScheduled)
      else setImmediate(this.flushScheduled)
    }
  }

  private readonly flushScheduled = (): void => {
    this.scheduled = false
    if (this.items.length > 0) this.flush()
  }

  private readonly landed = (): void => {
    this.inFlight--
  }

  private flush(): void {
    const { items } = this
    this.items = []
    this.inFlight++
    void this.send(items).then(this.landed)
  }
}

/** Turns a function over many items, which answers in order, into one over a single item. */
export function batched<In, Out>(call: (items: In[]) => Promise<Out[]>, size?: number): (item: In) => Promise<Out> {
  const batcher = new Batcher<{ item: In; resolve(outcome: Out): void; reject(error: unknown): void }>(
    (calls) =>
      call(calls.map(({ item }) => item)).then(
        (outcomes) => {
          for (let at = 0; at < calls.length; at++) calls[at].resolve(outcomes[at])
        },
        (error) => {
          for (const { reject } of calls) reject(error)
        },
      ),
    size,
  )
  return (item) => new Promise((resolve, reject) => batcher.add({ item, resolve, reject }))
}
