import type { Keys, Value } from '../client/connection'
import type { Failed, Runner } from './runner'

/** A class, because V8 may decide to make a literal in the old generation, where it would keep its value alive. */
export class Found {
  readonly status = 'found'

  constructor(
    /** Null for a null marker. */
    readonly value: Value | null,
    /** In ms, and 0 or less for a stale value. It is `Infinity` when the peek was not timed. */
    readonly freshFor: number,
  ) {}
}

/** An undecided entry is missing, or cannot be judged from outside: get-or-lock decides. */
export type Peek = Found | { status: 'undecided' }

// The only part of the entry's layout that is known outside Lua: where the value begins, and what kind it is.
const MAGIC = '\0bw'
const HEADER = 28
const LEASE = 41
const UNDECIDED: Peek = { status: 'undecided' }
const UNTIMED: Peek = { status: 'undecided' }
const BY_NODE = { byNode: true }

function open(raw: Value | null, freshFor: number | undefined): Peek {
  if (raw === null) return UNDECIDED
  const start = typeof raw === 'string' ? raw : raw.toString('latin1', 0, 6)
  if (!start.startsWith(MAGIC)) return new Found(raw, freshFor ?? Infinity)
  // A null marker lives exactly as long as it is fresh, so it needs no clock.
  if (start.startsWith('1n-', 3)) return new Found(null, freshFor ?? Infinity)
  if (!start.startsWith('1v', 3)) return UNDECIDED
  if (freshFor === undefined) return UNTIMED
  return new Found(raw.slice(start[5] === '-' ? HEADER : HEADER + LEASE), freshFor)
}

/**
 * Reads entries with MGET, taking no lock. A value costs Redis about 2 µs a kilobyte to pass through Lua, and a hit
 * needs no atomic decision. When `timed`, fresh-for goes just ahead in the same write: whatever MGET then finds is
 * the value that was timed, or a newer one.
 */
export function peek(runner: Runner, keys: Keys, timed: boolean, binary: boolean): Promise<(Peek | Failed)[]> {
  const { connection } = runner
  if (timed) {
    return runner.inBatches(keys, String, async (batch) => {
      const [times, raws] = await Promise.all(
        connection.together(() => [runner.run('fresh-for', batch, []), connection.mget(batch, binary)] as const),
      )
      return (times as unknown[]).map((time, at) => (time === null ? UNDECIDED : open(raws[at], Number(time))))
    })
  }
  const untimed = (batch: Keys) =>
    connection.read(batch, binary).then((raws) => {
      const peeks = raws.map((raw) => open(raw, undefined))
      // Rare in a cache that needs no times: mostly a fresh value under the lock of a refresh.
      return peeks.includes(UNTIMED) ? peek(runner, batch, true, binary) : peeks
    })
  return runner.inBatches<string, Peek | Failed>(keys, String, untimed, BY_NODE)
}
