import type { OnRead } from './flight'
import type { Flights } from './flights'
import { type Get, noteHit } from './get'
import type { Parts } from './shared'
import type { Writer } from './writer'

/** After this many keys in a row were missing, the next are taken to be missing too. */
const COLD_RUN = 32

/**
 * Takes the gets that a look in Redis did not answer, or would not, to the `set` or the flight that will. Each method
 * is given the first of a key's gets.
 */
export class Misses<Id, V> {
  private run = 0

  constructor(
    private readonly parts: Parts<Id, V>,
    private readonly flights: Flights<Id, V>,
    private readonly writer: Writer<Id, V>,
  ) {}

  /** False if `takeEarly` would take nothing. */
  get mayTakeEarly(): boolean {
    return this.run >= COLD_RUN || this.flights.isAny || this.writer.isBusy
  }

  /** Takes a key's gets if a look for it would be wasted. */
  takeEarly(first: Get<Id, V>): boolean {
    const { key } = first
    const flight = this.flights.get(key)
    if (flight?.isEmpty || this.flights.unconfirmed(key) || this.writer.waitersOf(key)) this.take(first)
    else if (!flight && this.run >= COLD_RUN && this.flights.origin.isClear) this.lockUnseen(first)
    else return false
    return true
  }

  take(first: Get<Id, V>): void {
    const { key } = first
    const waiters = this.flights.unconfirmed(key) ? undefined : this.writer.waitersOf(key)
    for (const get of first.group()) {
      if (get.isSettled) continue
      this.count(key)
      get.deadline?.hold()
      if (waiters) waiters.push(get)
      else this.flights.join(key, get)
    }
  }

  noteLook(keys: number, missing: number): void {
    const { store, bloom } = this.parts
    // A lock tells nothing of a value's age or of a stale one, and must not be taken on an id that the filter rejects.
    this.run = missing < keys || store.isTimed || bloom ? 0 : this.run + keys
  }

  /** In a cold cache this saves each miss a round trip. get-or-lock answers a hit too, which ends the run. */
  private lockUnseen(first: Get<Id, V>): void {
    const { key } = first
    const group = first.group()
    const onRead: OnRead = (found) => {
      if (found !== 'nothing') this.run = 0
      for (const _ of group) found === 'value' ? noteHit(this.parts, key, 'redis') : this.count(key)
    }
    for (const get of group) this.flights.join(key, get, 0, onRead)
  }

  private count(key: string): void {
    const { reporter } = this.parts
    reporter.counters.misses++
    reporter.missLeader.count(key)
  }
}
