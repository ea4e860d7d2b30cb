import { createBreakwater } from '../../cache/breakwater'
import { loadScripts } from '../../scripts/scripts'
import type { Client } from '../connect'
import { clock } from './protocol'
import { HOT_ID, type Plan } from './scenarios'
import { bloomOf, CACHE, JITTER, PREFIX, STALE_MS, TTL_MS } from './service'

/** Time to write the entries that are about to expire, before the run starts. */
const WRITING_MS = 300

const idsUpTo = (last: number) => Array.from({ length: last + 1 }, (_, id) => id)

/** Fills the cache as the application would have by now. Returns the moment at which the run should start. */
export async function seed(redis: Client, plan: Plan): Promise<number> {
  const { scenario, defences } = plan
  const scripts = await loadScripts(redis)
  if (defences.includes('bloom')) {
    const breakwater = createBreakwater({ redis, prefix: PREFIX })
    const { bloom } = breakwater.cache({ name: CACHE, ttl: TTL_MS, bloom: bloomOf(plan) })
    await bloom.rebuild(() => idsUpTo(plan.rows)).finally(() => breakwater.close())
  }

  async function write(ids: number[], ttl: number, isJittered = false): Promise<void> {
    const entries = ids.map((id) => ({ key: `${PREFIX}${CACHE}:${id}`, value: JSON.stringify({ id, version: 0 }) }))
    const jitter = isJittered ? (`${TTL_MS * JITTER}ms` as const) : 0
    const staleFor = defences.includes('stale-while-revalidate') ? STALE_MS : 0
    for (const outcome of await scripts.setWithJitterMany(entries, { ttl, jitter, staleFor })) {
      if (outcome.status === 'error') throw outcome.error
    }
  }

  const popular = idsUpTo(plan.keys).slice(1)
  if (scenario !== 'avalanche') await write(popular, TTL_MS)
  // The run joins these entries near the end of their TTL, so they keep the jitter of a whole one.
  // Not the hot key: jitter would only move its expiry out of the run, and the run is about that moment.
  const startAt = clock() + WRITING_MS
  if (scenario === 'avalanche') await write(popular, WRITING_MS + plan.stormAtMs, defences.includes('jitter'))
  if (scenario === 'breakdown') await write([HOT_ID], WRITING_MS + plan.stormAtMs)
  return Math.max(startAt, clock())
}
