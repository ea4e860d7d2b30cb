import {
  type Duration,
  delayMs,
  invalid,
  jitterOf,
  milliseconds,
  onlyOptions,
  optionalFunction,
  wholeNumber,
  windowMs,
} from '../checks'
import { idText } from '../ids'
import { bloomBytes } from '../scripts/bloom'
import type { Codec } from './values'

export interface LoadContext {
  /** Aborts after `loadTimeout`, and on `close()`. */
  readonly signal: AbortSignal
}

type Maybe<V> = V | null | undefined
export type Loader<Id, V> = (id: Id, context: LoadContext) => Maybe<V> | PromiseLike<Maybe<V>>
type Rows<V> = ReadonlyMap<unknown, Maybe<V>>

export interface CacheOptions<Id, V> {
  /** Keys are `<prefix><name>:<id>`. */
  name: string
  /** An entry is fresh for ttl + random(0, jitter). */
  ttl: Duration
  /** A fraction of the TTL below 1 (0.1 by default), or a duration as text. */
  jitter?: Duration
  /** `null` and `undefined` both mean that there is no such row. */
  load?: Loader<Id, V>
  /** One call for a batch's misses. The Map is matched by cache key, so `'1'` answers `1`. */
  loadMany?: (ids: Id[], context: LoadContext) => Rows<V> | PromiseLike<Rows<V>>
  /** How long "no such row" is remembered: the smaller of 60 s and half the TTL by default. */
  nullTtl?: Duration
  /** For this long after expiry, answer at once with the old value while one process refreshes it. */
  staleWhileRevalidate?: Duration
  /** For this long after expiry, answer with the old value when loading fails, is refused or is slow. */
  staleIfError?: Duration
  /** Refresh a key that is read within this long of its expiry. */
  refreshAhead?: Duration
  /** The last resort. Its result is never stored. */
  fallback?: (id: NoInfer<Id>, error: unknown) => Maybe<NoInfer<V>> | PromiseLike<Maybe<NoInfer<V>>>
  lockTtl?: Duration
  loadTimeout?: Duration
  waitTimeout?: Duration
  /** False answers `null` with no I/O. */
  validate?: (id: Id) => boolean
  bloom?: { capacity: number; errorRate?: number; maxAge?: Duration }
  local?: { max: number; ttl: Duration }
  /** Delete once more after this long, for loaders that read a lagging replica. */
  invalidateAgainAfter?: Duration
  /** False turns off the counting behind `hotKeys`, `warm({ top })` and `keepWarm({ top })`. */
  hotKeys?: boolean
  /** Required for ids that are not strings, numbers or bigints. */
  key?: (id: Id) => string | number | bigint
  codec?: Codec<V>
}

// biome-ignore format: a list
const KNOWN = [
  'name', 'ttl', 'jitter', 'load', 'loadMany', 'nullTtl', 'staleWhileRevalidate', 'staleIfError', 'refreshAhead',
  'fallback', 'lockTtl', 'loadTimeout', 'waitTimeout', 'validate', 'bloom', 'local', 'invalidateAgainAfter', 'hotKeys',
  'key', 'codec',
] as const

const MAX_LOCAL = 10_000_000
const WAIT_WITH_ANSWER_AT_HAND_MS = 1000

function ifGiven<T, R>(value: T | undefined, read: (value: T) => R): R | undefined {
  return value === undefined ? undefined : read(value)
}

function bloomSettings(bloom: NonNullable<CacheOptions<never, never>['bloom']>) {
  const {
    capacity,
    errorRate = 0.01,
    maxAge = '24h',
  } = onlyOptions('bloom', bloom, ['capacity', 'errorRate', 'maxAge'])
  bloomBytes({ capacity, errorRate })
  return { capacity, errorRate, maxAgeMs: milliseconds('bloom.maxAge', maxAge) }
}

function localSettings(local: NonNullable<CacheOptions<never, never>['local']>) {
  const { max, ttl } = onlyOptions('local', local, ['max', 'ttl'])
  return { max: wholeNumber('local.max', max, MAX_LOCAL), ttlMs: milliseconds('local.ttl', ttl) }
}

export type Settings<Id, V> = ReturnType<typeof settingsOf<Id, V>>

/** Checks every option, and fills in the defaults. */
export function settingsOf<Id, V>(options: CacheOptions<Id, V>) {
  const { name, codec, hotKeys = true } = onlyOptions('cache', options, KNOWN)
  if (typeof name !== 'string' || !/^[^:{}]+$/.test(name)) throw invalid('name', 'text with no colon or brace', name)
  if (typeof hotKeys !== 'boolean') throw invalid('hotKeys', 'true or false', hotKeys)
  if (codec !== undefined && (typeof codec?.encode !== 'function' || typeof codec.decode !== 'function')) {
    throw invalid('codec', 'an object with encode and decode functions', codec)
  }
  const ttlMs = milliseconds('ttl', options.ttl)
  const jitter = jitterOf(options.jitter)
  const lockTtlMs = delayMs('lockTtl', options.lockTtl ?? '3s')
  const loadTimeoutMs = delayMs('loadTimeout', options.loadTimeout ?? '10s')
  const waitTimeoutMs = ifGiven(options.waitTimeout, (wait) => delayMs('waitTimeout', wait))
  const shortWaitMs = waitTimeoutMs ?? WAIT_WITH_ANSWER_AT_HAND_MS
  const nullTtlMs = milliseconds('nullTtl', options.nullTtl ?? Math.max(1, Math.min(60_000, ttlMs / 2)))
  const fallback = optionalFunction('fallback', options.fallback)
  const key = optionalFunction('key', options.key)

  return {
    name,
    ttlMs,
    jitter: jitter < 1 ? jitter : `${jitter}ms`,
    nullTtlMs,
    // A span that suits the TTL could be many times a null marker's life, so markers take it in proportion.
    nullJitter: jitter < 1 ? jitter : Math.min(0.99, jitter / ttlMs),
    revalidateMs: windowMs('staleWhileRevalidate', options.staleWhileRevalidate),
    staleIfErrorMs: windowMs('staleIfError', options.staleIfError),
    aheadMs: ifGiven(options.refreshAhead, (ahead) => milliseconds('refreshAhead', ahead, 1, ttlMs - 1)) ?? 0,
    lockTtlMs,
    loadTimeoutMs,
    waitMs: fallback ? shortWaitMs : (waitTimeoutMs ?? loadTimeoutMs + lockTtlMs),
    waitWithStaleMs: shortWaitMs,
    againAfterMs: ifGiven(options.invalidateAgainAfter, (after) => delayMs('invalidateAgainAfter', after)),
    load: optionalFunction('load', options.load),
    loadMany: optionalFunction('loadMany', options.loadMany),
    validate: optionalFunction('validate', options.validate),
    keyOf: key ? (id: Id) => idText(key(id), 'the result of key(id)') : (id: Id) => idText(id),
    bloom: ifGiven(options.bloom, bloomSettings),
    local: ifGiven(options.local, localSettings),
    fallback,
    hotKeys,
    codec,
  }
}
