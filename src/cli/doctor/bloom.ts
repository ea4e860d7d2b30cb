import { adapt } from '../../client/adapt'
import { filterKey, OVER_CAPACITY } from '../../defences/bloom-filter'
import { formatCount as count, formatShare as share } from '../../observe/format'
import { type BloomInfo, bloomScripts } from '../../scripts/bloom'
import { Runner } from '../../scripts/runner'
import type { Client } from '../connect'
import { readReports } from '../watch/reports'
import { type Finding, findingsOf } from './finding'
import type { Sampled } from './ttls'

const { ok, warning, problem, skipped } = findingsOf('bloom')
const KEEP_BUILT = 'Call bloom.keepBuilt(() => ids) in the application.'

function judge(cache: string, info: BloomInfo | null): Finding {
  const filter = `The filter of '${cache}'`
  if (!info) return problem(`${filter} has expired, was evicted or was never built, so it stops nothing.`, KEEP_BUILT)
  const { estimatedIds, capacity, estimatedErrorRate, age, expiresIn } = info
  const ids = Number.isFinite(estimatedIds) ? `about ${count(estimatedIds)}` : 'countless'
  const holds = `${filter} holds ${ids} ids of ${count(capacity)}, and passes ${share(estimatedErrorRate)} of absent ones.`
  if (estimatedIds > capacity * OVER_CAPACITY) return problem(holds, 'Raise bloom.capacity, and rebuild the filter.')
  // By default keepBuilt replaces a filter halfway through its life.
  if (expiresIn >= 0 && expiresIn < age / 3) {
    return warning(`${filter} expires in ${count(expiresIn / 1000)} s, and has not been rebuilt.`, KEEP_BUILT)
  }
  return ok(holds)
}

/** Looks at the filters that were named, those that running processes say they use, and those in the sample. */
export async function examineFilters(client: Client, prefix: string, named: string[], sample: Sampled[]) {
  const { reports } = await readReports(client, prefix)
  const reported = reports.flatMap(({ cache, bloom }) => (bloom ? cache : []))
  const sampled = sample.flatMap(({ key }) => {
    const cache = key.slice(key.lastIndexOf('{') + 1, -1)
    return key === filterKey(prefix, cache) ? cache : []
  })
  const caches = [...new Set([...named, ...reported, ...sampled])].sort()
  if (caches.length === 0) return [skipped(`No filter was found under '${prefix}'; name its cache with --bloom.`)]
  const scripts = bloomScripts(new Runner(adapt(client)))
  return Promise.all(caches.map(async (cache) => judge(cache, await scripts.bloomInfo(filterKey(prefix, cache)))))
}
