import { setTimeout as sleep } from 'node:timers/promises'

/**
 * Repeats `check` until it neither throws nor returns `false`, and gives its result. So it takes a condition,
 * `() => loads === 2`, or assertions. When time runs out, the last failure is thrown.
 */
export async function eventually<T>(check: () => T | Promise<T>, { timeout = 20_000, interval = 10 } = {}): Promise<T> {
  const deadline = performance.now() + timeout
  for (;;) {
    try {
      const result = await check()
      if (result !== false) return result
      throw new Error(`still false after ${timeout} ms: ${check}`)
    } catch (error) {
      if (performance.now() > deadline) throw error
    }
    await sleep(interval)
  }
}

/** A promise that the test settles. */
export function deferred<T = void>() {
  let resolve!: (value: T) => void
  let reject!: (error: unknown) => void
  const promise = new Promise<T>((onValue, onError) => {
    resolve = onValue
    reject = onError
  })
  return { promise, resolve, reject }
}

/** Holds code at a point: the code awaits `pass()`; the test awaits `reached`, acts, and calls `open()`. */
export function gate() {
  const reached = deferred()
  const opened = deferred()
  return {
    reached: reached.promise,
    open: () => opened.resolve(),
    pass() {
      reached.resolve()
      return opened.promise
    },
  }
}
