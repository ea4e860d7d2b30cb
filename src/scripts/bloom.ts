import { type Duration, invalid, milliseconds, wholeNumber } from '../checks'
import { checkedKey } from './entries'
import { chunks, type Runner, type ScriptName, unexpected } from './runner'

export interface BloomSize {
  capacity: number
  errorRate: number
}

export interface BloomInfo {
  capacity: number
  bits: number
  hashes: number
  /** Milliseconds since its build began. */
  age: number
  expiresIn: number
  /** The share of bits that are set: about a half at capacity. */
  fill: number
  estimatedIds: number
  estimatedErrorRate: number
}

export type BloomAnswer = 'absent' | 'maybe' | 'unfiltered'
export type BloomBegin = { status: 'busy' } | { status: 'growing' | 'begun'; token: string }

/** At about 7 µs an id, a call of this many holds the server for a few milliseconds. */
export const BLOOM_BATCH = 500
const MAX_BYTES = 2 ** 29 - 96

/** The bitmap's size in bytes. Refuses a filter that no Redis string can hold. */
export function bloomBytes({ capacity, errorRate }: BloomSize): number {
  wholeNumber('bloom.capacity', capacity)
  if (!(typeof errorRate === 'number' && errorRate >= 1e-9 && errorRate <= 0.5)) {
    throw invalid('bloom.errorRate', 'from 1e-9 to 0.5', errorRate)
  }
  const bytesPerId = -Math.log(errorRate) / Math.LN2 ** 2 / 8
  if (capacity * bytesPerId > MAX_BYTES) {
    const most = Math.floor(MAX_BYTES / bytesPerId)
    throw invalid('bloom.capacity', `at most ${most} at this errorRate, since a Redis string holds 512 MB`, capacity)
  }
  return Math.ceil(capacity * bytesPerId)
}

/** A filter and its replacement. They must share a Cluster slot, so the replacement's name carries the filter's tag. */
export function bloomKeys(filter: string, keyPrefix = ''): [string, string] {
  const stored = keyPrefix + checkedKey(filter)
  return [filter, /^[^{]*\{[^}]+\}/.test(stored) ? `${filter}:next` : `${filter}:next{${stored}}`]
}

function oneOf<Word extends string>(script: ScriptName, word: unknown, words: readonly Word[]): Word {
  if (words.includes(word as Word)) return word as Word
  throw unexpected(script, word)
}

const ANSWERS = ['absent', 'maybe', 'unfiltered'] as const

export function bloomScripts(runner: Runner) {
  const keysOf = (filter: string) => bloomKeys(filter, runner.connection.keyPrefix)

  async function build(filter: string, args: (string | number)[]) {
    return (await runner.run('bloom-build', keysOf(filter), args.map(String))) as string[]
  }

  async function step(filter: string, success: string, args: (string | number)[]): Promise<boolean> {
    const [word] = await build(filter, args)
    return oneOf('bloom-build', word, [success, 'lost']) === success
  }

  return {
    async bloomCheck(filter: string, ids: readonly string[]): Promise<BloomAnswer[]> {
      const calls = chunks(ids, BLOOM_BATCH).map((batch) => runner.run('bloom-check', [checkedKey(filter)], batch))
      return (await Promise.all(calls)).flat().map((word) => oneOf('bloom-check', word, ANSWERS))
    },

    /** False if there is no filter to take the ids, in which case every id counts as maybe. */
    async bloomAdd(filter: string, ids: readonly string[]): Promise<boolean> {
      const calls = chunks(ids, BLOOM_BATCH).map((batch) => runner.run('bloom-add', keysOf(filter), batch))
      return (await Promise.all(calls)).every((word) => oneOf('bloom-add', word, ['added', 'unfiltered']) === 'added')
    },

    /** Repeat it with the same nonce while it answers `growing`, and only then start to read the rows. */
    async bloomBegin(filter: string, options: BloomSize & { nonce: string; lease: Duration }): Promise<BloomBegin> {
      const { nonce, lease, capacity, errorRate } = options
      const [word, token] = await build(filter, ['begin', nonce, milliseconds('lease', lease), capacity, errorRate])
      const status = oneOf('bloom-build', word, ['busy', 'growing', 'begun'])
      return status === 'busy' ? { status } : { status, token }
    },

    /** Batches count from 1. With no ids it only renews the lease. False if the build is lost. */
    async bloomLoad(
      filter: string,
      ids: readonly string[],
      options: { token: string; lease: Duration; batch: number },
    ) {
      return step(filter, 'loaded', [
        'load',
        options.token,
        milliseconds('lease', options.lease),
        options.batch,
        ...ids,
      ])
    },

    async bloomCommit(filter: string, options: { token: string; maxAge: Duration; batches: number }) {
      return step(filter, 'committed', [
        'commit',
        options.token,
        milliseconds('maxAge', options.maxAge),
        options.batches,
      ])
    },

    async bloomAbort(filter: string, token: string) {
      return step(filter, 'aborted', ['abort', token])
    },

    /** Null if there is no usable filter. */
    async bloomInfo(filter: string): Promise<BloomInfo | null> {
      const reply = (await runner.run('bloom-info', [checkedKey(filter)], [])) as unknown[]
      if (reply.length === 0) return null
      const [capacity, bits, hashes, age, expiresIn, fill] = chunks(reply, 2).map(([, value]) => Number(value))
      const estimatedIds = Math.round((-bits / hashes) * Math.log(1 - fill))
      return { capacity, bits, hashes, age, expiresIn, fill, estimatedIds, estimatedErrorRate: fill ** hashes }
    },
  }
}
