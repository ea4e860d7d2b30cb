import { AsyncLocalStorage } from 'node:async_hooks'
import { Bag, type Bagged } from '../bag'

/** A loader that waits this long for another cache may be part of a cycle that has not been seen. */
const CYCLE_MS = 250

interface Slot extends Bagged {
  readonly owner: Slots
  followed: boolean
  /** Its gets that have not settled. */
  waits: number
  ended: boolean
}

// AsyncLocalStorage slows every promise in a Node 20 process, so it is on only while a followed loader runs.
const running = new AsyncLocalStorage<Slot | undefined>()
let followedLoaders = 0

/** The slot of the loader that is calling, if that loader is followed. */
export function callingSlot(): Slot | undefined {
  return followedLoaders > 0 ? running.getStore() : undefined
}

function enter(slot: Slot, load: (slot: Slot) => void): void {
  if (slot.followed) followedLoaders++
  // The get that needs this load may have been made by another loader, whose slot must not pass for this one's.
  if (followedLoaders > 0) running.run(slot.followed ? slot : undefined, load, slot)
  else load(slot)
}

/**
 * A bulkhead that loaders can re-enter. If every slot were held by a loader waiting for a get that is queued behind
 * it, nothing would move. So the loader that takes the last slot is followed, and gives its slot up while it waits
 * for a get that may lead back here. Once a cache is seen to read through itself, directly or by way of others, all
 * its loaders are followed.
 */
export class Slots {
  private readonly held = new Bag<Slot>()
  private readonly resuming: (() => void)[] = []
  /** The caches that this one's loaders have been seen to read. */
  private readonly reads = new Set<Slots>()
  private readsItself = false
  /** Followed loaders that are waiting for this cache. Its own are followed meanwhile, to see where they lead. */
  private awaitedBy = 0

  constructor(
    readonly limit: number,
    private readonly onFree: () => void,
  ) {}

  get taken(): number {
    return this.held.size
  }

  /** The caller has checked that a slot is free. `load` must `end` the slot that it is given. */
  run(mustFollow: boolean, load: (slot: Slot) => void): void {
    const followed = mustFollow || this.readsItself || this.awaitedBy > 0
    const slot = { owner: this, followed, waits: 0, ended: false, place: 0 }
    this.held.add(slot)
    if (followed || this.taken < this.limit) enter(slot, load)
    else {
      // Quick loaders will have made room by the next turn, and then nobody needs following.
      setImmediate(() => {
        slot.followed = this.readsItself || this.taken >= this.limit
        enter(slot, load)
      })
    }
  }

  end(slot: Slot): void {
    slot.ended = true
    this.release(slot)
    if (slot.followed && --followedLoaders === 0) running.disable()
  }

  /** Called on the slots of the cache that a followed loader is reading from. */
  async lendWhile<T>(slot: Slot, get: Promise<T>): Promise<T> {
    const { owner } = slot
    if (slot.ended) return get
    slot.waits++
    this.awaitedBy++
    owner.reads.add(this)
    const isCycle = this.leadsTo(owner)
    const timer = isCycle ? undefined : setTimeout(() => owner.release(slot), CYCLE_MS).unref()
    if (isCycle) {
      owner.followAll()
      owner.release(slot)
    }
    try {
      return await get
    } finally {
      clearTimeout(timer)
      this.awaitedBy--
      // While another of its gets is pending, taking the slot back could block that get.
      if (--slot.waits === 0) await owner.retake(slot)
    }
  }

  private leadsTo(target: Slots): boolean {
    const reached = new Set<Slots>([this])
    for (const cache of reached) for (const next of cache.reads) reached.add(next)
    return reached.has(target)
  }

  /** The loaders that began unfollowed may all be waiting for gets too, and cannot say so. */
  private followAll(): void {
    if (this.readsItself) return
    this.readsItself = true
    for (const slot of this.held.list()) if (!slot.followed) this.release(slot)
  }

  private release(slot: Slot): void {
    if (!this.held.delete(slot)) return
    while (this.taken < this.limit && this.resuming.length > 0) this.resuming.pop()?.()
    this.onFree()
  }

  private retake(slot: Slot): Promise<void> {
    return new Promise((resolve) => {
      const take = () => {
        if (!slot.ended && !this.held.has(slot)) this.held.add(slot)
        resolve()
      }
      if (slot.ended || this.held.has(slot) || this.taken < this.limit) take()
      else this.resuming.push(take)
    })
  }
}
