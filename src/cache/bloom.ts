import { type Duration, delayMs, invalid, onlyOptions, optionalFunction } from '../checks'
import type { BloomFilter } from '../defences/bloom-filter'
import { checkRoom, type Rebuild, type RebuildResult, rebuild } from '../defences/bloom-rebuild'
import { ignore } from '../errors'
import type { Ids } from '../ids'
import { type BloomInfo, bloomBytes } from '../scripts/bloom'
import { repeatRandomly, type Schedule } from '../timers'
import type { Parts } from './shared'
import { stoppable } from './stoppable'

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
    const { signal, onProgress } = onlyOptions('bloom.rebuild', options, ['signal', 'onProgress'])
    expectSource(source)
    optionalFunction('onProgress', onProgress)
    return stoppable(signal, this.parts.shared.closing, (stop) => this.build({ source, onProgress, signal: stop }))
  }

  /**
   * Rebuilds, once for the fleet, whenever the filter is missing, older than `every` (half of `maxAge` by default) or
   * smaller than the cache's settings ask for.
   */
  keepBuilt(source: IdSource<Id>, options: { every?: Duration } = {}): Schedule {
    const { shared, settings } = this.parts
    const filter = this.filter()
    const { every } = onlyOptions('bloom.keepBuilt', options, ['every'])
    const everyMs = every === undefined ? filter.settings.maxAgeMs / 2 : delayMs('every', every)
    expectSource(source)
    async function isDue() {
      const info = await filter.info()
      // A larger one stays, or the old and new processes of a deploy would replace each other's filter in turn.
      return !info || info.age >= everyMs || Math.ceil(info.bits / 8) < bloomBytes(filter.settings)
    }
    return repeatRandomly(
      Math.min(LONGEST_GAP_MS, everyMs / 4),
      shared.closing,
      async (signal) => (await isDue()) && this.build({ source, signal, isDue }),
      (error) => shared.events.emit.error?.({ cache: settings.name, during: 'schedule', error }),
    )
  }

  /** Null while there is no usable filter, and every id counts as maybe. */
  async info(): Promise<BloomInfo | null> {
    return this.filter().info()
  }

  private async build(job: Omit<Rebuild<Id>, 'keyOf'>): Promise<RebuildResult> {
    const { shared, settings } = this.parts
    const { health } = shared
    const filter = this.filter()
    const memory = health.limit(health.connection.primaries().then(([primary]) => primary.send('INFO', 'memory')))
    checkRoom(filter, String(await memory.catch(ignore)))
    return rebuild(filter, { ...job, keyOf: settings.keyOf })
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
