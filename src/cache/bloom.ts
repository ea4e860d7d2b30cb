import { type Duration, delayMs, invalid, onlyOptions, optionalFunction } from '../checks'
import type { BloomFilter } from '../defences/bloom-filter'
import { checkRoom, type RebuildResult, rebuild } from '../defences/bloom-rebuild'
import { ignore } from '../errors'
import type { Ids } from '../ids'
import type { BloomInfo } from '../scripts/bloom'
import { repeatRandomly, type Schedule } from '../timers'
import type { Parts } from './shared'

/** Called once the new filter is taking adds, so that no row can fall between the two. It must list every id. */
export type IdSource<Id> = () => Ids<Id> | Promise<Ids<Id>>

export interface RebuildOptions {
  signal?: AbortSignal
  onProgress?(progress: { ids: number }): void
}

const LONGEST_GAP_MS = 10_000

/** What a user can do with a cache's Bloom filter. */
export class Bloom<Id> {
  constructor(
    private readonly parts: Pick<Parts<Id, unknown>, 'shared' | 'bloom'> & {
      settings: { name: string; keyOf(id: Id): string }
    },
    private readonly invalidate: (id: Id) => Promise<void>,
  ) {}

  /** Makes a new row visible at once. It also removes the null marker that an earlier get may have left. */
  async add(id: Id): Promise<void> {
    this.filter()
    await this.invalidate(id)
  }

  async rebuild(source: IdSource<Id>, options: RebuildOptions = {}): Promise<RebuildResult> {
    const { shared, settings } = this.parts
    const { health, closing } = shared
    const filter = this.filter()
    const { signal, onProgress } = onlyOptions('bloom.rebuild', options, ['signal', 'onProgress'])
    expectSource(source)
    const memory = health.limit(health.connection.primaries().then(([primary]) => primary.send('INFO', 'memory')))
    checkRoom(filter, String(await memory.catch(ignore)))
    return rebuild(filter, {
      source,
      keyOf: settings.keyOf,
      signal: signal ? AbortSignal.any([signal, closing]) : closing,
      onProgress: optionalFunction('onProgress', onProgress),
    })
  }

  /** Rebuilds whenever the filter is missing or older than `every` (half of `maxAge` by default), once for the fleet. */
  keepBuilt(source: IdSource<Id>, options: { every?: Duration } = {}): Schedule {
    const { shared, settings } = this.parts
    const filter = this.filter()
    const { every } = onlyOptions('bloom.keepBuilt', options, ['every'])
    const everyMs = every === undefined ? filter.settings.maxAgeMs / 2 : delayMs('every', every)
    expectSource(source)
    return repeatRandomly(
      Math.min(LONGEST_GAP_MS, everyMs / 4),
      shared.closing,
      async (signal) => {
        const info = await filter.info()
        if (!info || info.age >= everyMs) await this.rebuild(source, { signal })
      },
      (error) => shared.events.emit.error?.({ cache: settings.name, during: 'schedule', error }),
    )
  }

  /** Null while there is no usable filter, and every id counts as maybe. */
  async info(): Promise<BloomInfo | null> {
    return this.filter().info()
  }

  private filter(): BloomFilter {
    const { bloom, shared } = this.parts
    shared.closing.throwIfAborted()
    if (bloom) return bloom
    throw invalid('the bloom option', 'given to the cache', bloom)
  }
}

function expectSource(source: unknown): void {
  if (typeof source !== 'function') throw invalid('source', 'a function that returns the ids', source)
}
