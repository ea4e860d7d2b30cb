import type { Primary } from '../../client/connection'
import { messageOf } from '../../errors'
import { formatCount as count, formatShare as share } from '../../observe/format'
import type { Client } from '../connect'
import { groupBy } from '../group-by'
import { type Finding, findingsOf } from './finding'

export interface Sampled {
  key: string
  /** In ms from the start of the sampling, and Infinity for a key with no TTL. */
  expiresIn: number
}

const PAGE = 250
const GONE = -2
const LEAST_BUNCH = 100
/** Keys written at one moment with the default jitter put half of this share into a window. */
const BUNCH_SHARE = 0.2
/** Keys with a TTL this short always look bunched, since there is no room for them to spread. */
const SHORT_TTL_MS = 5000
const MISSING_SHARE = 0.1

/** Reads about `size` keys, shared among the primaries. SCAN's order is that of a hash, so its start is a fair sample. */
export async function sampleKeys(client: Client, primaries: Primary[], size: number): Promise<Sampled[]> {
  const startedAt = performance.now()
  const sample = new Map<string, number>()
  let refusal: unknown
  // SCAN also lists the keys that this user may not read.
  function passOver(error: unknown): number {
    if (!messageOf(error).startsWith('NOPERM')) throw error
    refusal = error
    return GONE
  }
  for (const primary of primaries) {
    let cursor = '0'
    for (let left = Math.ceil(size / primaries.length); left > 0; left -= PAGE) {
      const [next, keys] = (await primary.send('SCAN', cursor, 'COUNT', `${Math.min(PAGE, left)}`)) as [
        string,
        string[],
      ]
      const elapsed = performance.now() - startedAt
      const ttls = await Promise.all(keys.map((key) => client.pttl(key).catch(passOver)))
      ttls.forEach((ttl, at) => {
        if (ttl !== GONE) sample.set(keys[at], ttl === -1 ? Infinity : elapsed + ttl)
      })
      cursor = next
      if (cursor === '0') break
    }
  }
  if (refusal && sample.size === 0) throw refusal
  return [...sample].map(([key, expiresIn]) => ({ key, expiresIn }))
}

/** `user:42:cart` is of the family `user:*:*`. */
function familyOf({ key }: Sampled): string {
  const parts = key.slice(0, 200).split(':')
  return parts.map((part, at) => (at === parts.length - 1 || /\d\d|^\d/.test(part) ? '*' : part)).join(':')
}

function commonestFamily(keys: Sampled[]): string {
  return [...groupBy(keys, familyOf)].sort((a, b) => b[1].length - a[1].length)[0][0]
}

const windowAt = (expiresIn: number) => Math.min(60_000, Math.max(1000, expiresIn / 100))

/** The most keys that expire within one window, if they are too many. */
function bunchAmong(keys: Sampled[]): Sampled[] {
  const sorted = keys.filter(({ expiresIn }) => expiresIn > SHORT_TTL_MS).sort((a, b) => a.expiresIn - b.expiresIn)
  let [from, to] = [0, 0]
  let end = 0
  sorted.forEach(({ expiresIn }, start) => {
    while (end < sorted.length && sorted[end].expiresIn <= expiresIn + windowAt(expiresIn)) end++
    if (end - start > to - from) [from, to] = [start, end]
  })
  return to - from >= Math.max(LEAST_BUNCH, keys.length * BUNCH_SHARE) ? sorted.slice(from, to) : []
}

function bunched(sample: Sampled[]): Finding {
  const { ok, problem } = findingsOf('bunched-ttls')
  const expiring = sample.filter(({ expiresIn }) => expiresIn !== Infinity)
  // Each family is also judged alone, or a well spread neighbour would hide it.
  const groups = [expiring, ...groupBy(expiring, familyOf).values()]
  const [bunch] = groups.map(bunchAmong).sort((a, b) => b.length - a.length)
  if (bunch.length === 0) return ok(`No bunch among ${count(expiring.length)} sampled keys with a TTL.`)
  const [first, last] = [bunch[0].expiresIn, bunch[bunch.length - 1].expiresIn]
  const which = `${count(bunch.length)} of ${count(sample.length)} sampled keys (chiefly ${commonestFamily(bunch)})`
  return problem(
    `${which} expire within ${Math.ceil((last - first + 1) / 1000)} s of each other, ${count(first / 1000)} s from now.`,
    'Add a random part to their TTL: write them with set-with-jitter, or raise the jitter of their cache.',
  )
}

function missing(sample: Sampled[]): Finding {
  const { ok, warning } = findingsOf('missing-ttls')
  const lasting = sample.filter(({ expiresIn }) => expiresIn === Infinity)
  const have = `${count(lasting.length)} of ${count(sample.length)} sampled keys have no TTL`
  if (lasting.length <= sample.length * MISSING_SHARE) return ok(`${have}.`)
  return warning(
    `${have} (${share(lasting.length / sample.length)}, chiefly ${commonestFamily(lasting)}).`,
    'Give cached keys a TTL: without one, a missed invalidation lasts for ever and a volatile policy cannot evict them.',
  )
}

export const examineTtls = (sample: Sampled[]): Finding[] => [bunched(sample), missing(sample)]
