import { mock } from 'node:test'
import { Store } from '../../src/cache/store'
import { Waiters } from '../../src/cache/waiters'

/** Each takes one guard out of this process's copy of the cache, to show that the checker notices. */
export const removeGuard = {
  /** A fill is sent without its token, so it lands whether or not the lock was revoked. */
  fence() {
    const { fill } = Store.prototype
    mock.method(Store.prototype, 'fill', function (key, _token, ...rest) {
      return fill.call(this, key, undefined, ...rest)
    })
  },

  /** A value answers everyone who is waiting, however late they came. */
  'sharing rule'() {
    const { answer } = Waiters.prototype
    mock.method(Waiters.prototype, 'answer', function (...args) {
      this.covered = this.waiters.length
      return answer.apply(this, args)
    })
  },
}

export type Guard = keyof typeof removeGuard

export const restoreGuards = () => mock.reset()
