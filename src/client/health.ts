import { Bag, type Bagged } from '../bag'
import { BreakwaterError } from '../errors'
import { pause } from '../timers'
import type { Connection } from './connection'
import { AbandonedCall, redisFailure } from './failure'

/** Silence is counted in turns of a timer, not on the clock, so a stalled event loop counts as one turn. */
const TURNS = 10
const PROBE_MS = 100

interface Call extends Bagged {
  readonly reply: Promise<unknown>
  reject(error: unknown): void
}

interface Shard {
  /** Those that await a reply. */
  calls: Bag<Call>
  /** A key that it serves, to probe it with. */
  key: string
  silentTurns: number
  outage?: BreakwaterError
}

/**
 * Watches each shard for replies. Once one has been silent for the timeout its calls fail, and new ones fail at once
 * until it answers a probe: a frozen server costs one timeout, whatever the caller's client would have waited.
 */
export class Health {
  /** The connection that was given, with its reads and script calls watched. */
  readonly connection: Connection
  private readonly shards = new Map<string, Shard>()
  private readonly watchdog: NodeJS.Timeout
  private shardsDown = 0
  private closed = false

  constructor(
    private readonly unwatched: Connection,
    private readonly timeoutMs: number,
    private readonly onChange: (outage: BreakwaterError | undefined) => void,
  ) {
    this.connection = {
      ...unwatched,
      mget: (keys, binary) => this.watch(keys[0], () => unwatched.mget(keys, binary)),
      read: (keys, binary) => this.watch(keys[0], () => unwatched.read(keys, binary)),
      evaluate: (command, script, keys, args, binary) =>
        this.watch(keys[0], () => unwatched.evaluate(command, script, keys, args, binary)),
    }
    this.watchdog = setInterval(() => this.turn(), Math.max(1, timeoutMs / TURNS)).unref()
  }

  get isAnyDown(): boolean {
    return this.shardsDown > 0
  }

  isDown(key: string): boolean {
    return this.shardsDown > 0 && this.shards.get(this.unwatched.shardOf(key))?.outage !== undefined
  }

  /** Bounds a call that names no key, and so belongs to no shard. */
  limit<T>(call: Promise<T>): Promise<T> {
    return new Promise((resolve, reject) => {
      // The immediate lets a reply that arrived during a stall be read first.
      const timer = setTimeout(() => setImmediate(() => reject(this.silence())), this.timeoutMs)
      call.then(resolve, (error) => reject(redisFailure(error))).finally(() => clearTimeout(timer))
    })
  }

  close(): void {
    this.closed = true
    clearInterval(this.watchdog)
  }

  private watch<T>(key: string, send: () => Promise<T>): Promise<T> {
    const shard = this.shardOf(key)
    if (shard.outage) return Promise.reject(shard.outage)
    return new Promise((resolve, reject) => {
      const reply = send()
      if (shard.calls.size === 0) shard.silentTurns = 0
      shard.key = key
      const call = { place: 0, reply, reject }
      shard.calls.add(call)
      reply.then(
        (value) => {
          shard.calls.delete(call)
          shard.silentTurns = 0
          resolve(value)
        },
        (error) => {
          const failure = redisFailure(error)
          // A call that was given up long ago says nothing about the shard now.
          if (!shard.calls.delete(call)) return
          if (failure.code === 'REDIS_UNAVAILABLE') this.markDown(shard, failure)
          else shard.silentTurns = 0
          reject(failure)
        },
      )
    })
  }

  private shardOf(key: string): Shard {
    const name = this.unwatched.shardOf(key)
    let shard = this.shards.get(name)
    if (!shard) {
      shard = { calls: new Bag(), key, silentTurns: 0 }
      this.shards.set(name, shard)
    }
    return shard
  }

  private turn(): void {
    for (const shard of this.shards.values()) {
      if (shard.calls.size > 0 && ++shard.silentTurns > TURNS) this.markDown(shard, this.silence())
    }
  }

  private silence(): BreakwaterError {
    return new BreakwaterError('REDIS_UNAVAILABLE', `Redis gave no reply for ${this.timeoutMs} ms`)
  }

  private markDown(shard: Shard, outage: BreakwaterError): void {
    shard.outage = outage
    this.shardsDown++
    const recovered = this.awaitRecovery(shard)
    for (const { reply, reject } of shard.calls.list())
      reject(new AbandonedCall(outage, () => recovered.then(() => reply)))
    shard.calls = new Bag()
    this.onChange(outage)
  }

  private async awaitRecovery(shard: Shard): Promise<void> {
    // A frozen node redirects nobody, so the client would never learn that a replica has taken its slots.
    const refresh = setInterval(() => (this.closed ? clearInterval(refresh) : this.unwatched.refreshShards()), 1000)
    refresh.unref()
    while (!this.closed && !(await this.answers(shard.key))) await pause(PROBE_MS)
    clearInterval(refresh)
    if (this.closed) return
    shard.outage = undefined
    this.shardsDown--
    this.onChange(undefined)
  }

  /** One probe at a time: more would only pile up in the client's offline queue. */
  private answers(key: string): Promise<boolean> {
    return this.unwatched.mget([key], true).then(
      () => true,
      (error) => redisFailure(error).code === 'REDIS_ERROR',
    )
  }
}
