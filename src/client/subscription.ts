import { ignore } from '../errors'
import type { Connection, Subscriber } from './connection'
import { redisFailure } from './failure'

const TURN_MS = 200
/** Turns without an answer after which the connection is replaced. */
const SILENT_TURNS = 10
const DENIED_TURNS = 25

export interface SubscriptionHandlers {
  onMessage(message: string): void
  /** Messages flow from here on; any before may have been missed. */
  onStart(): void
  onDenied(error: unknown): void
}

/**
 * Keeps one channel subscribed on a connection of its own, for only as long as the caller's client is connected, so
 * that it never keeps a process alive.
 */
export class Subscription {
  isLive = false
  /** On the `performance.now()` clock: every message published before this moment, since the start, has arrived. */
  heardAt = -Infinity
  /** Set by those who need `heardAt` to advance. */
  wantsPings = false
  /** Set until the first attempt has ended or has had a turn. */
  isStarting = true

  private readonly starting: Promise<void>
  private subscriber: Subscriber | undefined
  private endStart: () => void = ignore
  private awaitingAnswer = false
  private silentTurns = 0
  private restTurns = 0
  private wasDenied = false
  private readonly timer = setInterval(() => this.turn(), TURN_MS).unref()

  constructor(
    private readonly connection: Connection,
    private readonly channel: string,
    private readonly handlers: SubscriptionHandlers,
  ) {
    this.starting = new Promise((resolve) => {
      this.endStart = () => {
        this.isStarting = false
        this.timer.unref()
        resolve()
      }
    })
    this.reopen()
  }

  /** With the client closed, nothing else would keep the process alive for whoever waits. */
  started(): Promise<void> {
    if (this.isStarting) this.timer.ref()
    return this.starting
  }

  /** After a failover the old connection may still be open to a server that no longer takes the writes. */
  reopen(): void {
    this.drop()
    if (!this.connection.isReady()) return
    const subscriber = this.connection.subscribe(this.channel, this.handlers.onMessage, () => {
      if (this.subscriber === subscriber) this.drop()
    })
    this.subscriber = subscriber
    this.expect(subscriber.subscribed, (error) => {
      this.endStart()
      if (error === undefined) {
        this.isLive = true
        this.handlers.onStart()
        return
      }
      this.drop()
      if (redisFailure(error).code !== 'REDIS_ERROR') return
      this.restTurns = DENIED_TURNS
      if (!this.wasDenied) this.handlers.onDenied(redisFailure(error))
      this.wasDenied = true
    })
  }

  close(): void {
    clearInterval(this.timer)
    this.endStart()
    this.drop()
  }

  private turn(): void {
    this.endStart()
    if (!this.connection.isReady()) this.drop()
    else if (!this.subscriber) {
      if (--this.restTurns <= 0) this.reopen()
    } else if (this.awaitingAnswer) {
      if (++this.silentTurns >= SILENT_TURNS) this.reopen()
    } else if (this.wantsPings) this.expect(this.subscriber.ping(), ignore)
  }

  private expect(answer: Promise<unknown>, then: (error: unknown) => void): void {
    const { subscriber } = this
    const askedAt = performance.now()
    this.awaitingAnswer = true
    this.silentTurns = 0
    const answered = (error: unknown) => {
      if (this.subscriber !== subscriber) return
      this.awaitingAnswer = false
      then(error)
      // A refused PING proves the line as well as a PONG does.
      if (this.isLive && (error === undefined || redisFailure(error).code === 'REDIS_ERROR')) this.heardAt = askedAt
    }
    answer.then(() => answered(undefined), answered)
  }

  private drop(): void {
    const { subscriber } = this
    this.subscriber = undefined
    this.isLive = false
    subscriber?.close()
  }
}
