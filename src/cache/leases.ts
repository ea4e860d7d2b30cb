import { Bag, type Bagged } from '../bag'
import type { Lock } from '../scripts/entries'
import type { Store } from './store'

export interface Lease extends Lock, Bagged {
  /** It was revoked, or may have been: a load under it would probably not be stored. */
  isLost: boolean
}

/** Renews every lock that this cache holds, all in one call, three times in each `lockTtl`. */
export class Leases {
  private readonly held = new Bag<Lease>()
  private timer: NodeJS.Timeout | undefined
  private renewing = false

  constructor(
    private readonly store: Store,
    private readonly lockTtlMs: number,
    private readonly onError: (error: unknown) => void,
  ) {}

  hold(key: string, token: string): Lease {
    const lease = { key, token, isLost: false, place: 0 }
    this.held.add(lease)
    this.timer ??= setInterval(() => void this.renew(), this.lockTtlMs / 3).unref()
    return lease
  }

  stopRenewing(lease: Lease): void {
    this.held.delete(lease)
  }

  private async renew(): Promise<void> {
    if (this.held.size === 0) {
      clearInterval(this.timer)
      this.timer = undefined
    }
    if (this.renewing) return
    this.renewing = true
    const leases = this.held.list()
    const outcomes = await this.store.extendLocks(leases)
    this.renewing = false
    let failure: unknown
    outcomes.forEach((outcome, at) => {
      // A load that ended while this call was in flight has given its lock up itself.
      if (!this.held.has(leases[at])) return
      if (outcome.status === 'error') failure = outcome.error
      else if (outcome.status === 'not-held') {
        leases[at].isLost = true
        this.held.delete(leases[at])
      }
    })
    if (failure) this.onError(failure)
  }
}
