import { invalid } from '../checks'

/** Gives long work one signal, which aborts with the caller's or when the breakwater closes. */
export async function stoppable<T>(
  signal: AbortSignal | undefined,
  closing: AbortSignal,
  work: (stop: AbortSignal) => Promise<T>,
): Promise<T> {
  if (signal === undefined) return work(closing)
  if (!(signal instanceof AbortSignal)) throw invalid('signal', 'an AbortSignal', signal)
  // AbortSignal.any holds its sources weakly, and Node collects a timeout signal that has no listener before it fires.
  const hold = () => {}
  signal.addEventListener('abort', hold)
  try {
    return await work(AbortSignal.any([signal, closing]))
  } finally {
    signal.removeEventListener('abort', hold)
  }
}
