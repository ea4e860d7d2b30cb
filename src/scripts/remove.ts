import type { Keys } from '../client/connection'
import type { Failed, Runner } from './runner'

export type Gone = { status: 'gone' }

const GONE: Gone = { status: 'gone' }

/** Invalidates without asking which keys had an entry. Those answers cost both sides more than the deletes do. */
export function remove(runner: Runner, keys: Keys, channel = ''): Promise<(Gone | Failed)[]> {
  return runner.inBatches(keys, String, (batch) =>
    runner.run('invalidate', batch, [channel, 'count']).then(() => batch.map(() => GONE)),
  )
}
