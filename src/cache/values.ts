import { invalid } from '../checks'
import type { Value } from '../client/connection'
import { BreakwaterError, messageOf } from '../errors'
import { decode, encodeAndCopy, isPlainJson } from './codec'

/** `decode` is given what `encode` returned: text for text, a Buffer for bytes. */
export type Codec<V> =
  { encode(value: V): string; decode(stored: string): V } | { encode(value: V): Uint8Array; decode(stored: Buffer): V }

/** An entry's content. Null is a null marker. */
export type Stored = Value | null

/** An entry as the local tier holds it. */
export interface Copy<V> {
  readonly isNull: boolean
  /** Gives a caller its value: one of its own, or the shared one, which is frozen. */
  open(): V | null
  /** The shared value, if there is one, ready to return: a new promise would be much of a local hit's cost. */
  readonly shared: Promise<V | null> | undefined
}

export const MAX_VALUE_BYTES = 16 * 2 ** 20
/** Leads a codec's bytes. No UTF-8 text has it. */
const BYTES = Buffer.of(0xff)

function deepFreeze<T>(value: T): T {
  if (typeof value !== 'object' || value === null) return value
  for (const child of Object.values(value)) deepFreeze(child)
  return Object.freeze(value)
}

function shareFrozen<V>(value: V | null): Copy<V> {
  return { isNull: value === null, open: () => value, shared: Promise.resolve(value) }
}

function codecError(verb: string, error: unknown): BreakwaterError {
  if (error instanceof BreakwaterError && error.code === 'CODEC_ERROR') return error
  return new BreakwaterError('CODEC_ERROR', `The value could not be ${verb}: ${messageOf(error)}`, error)
}

export function oversize(stored: Stored): BreakwaterError | undefined {
  if (stored === null || stored.length * 3 <= MAX_VALUE_BYTES) return undefined
  const bytes = Buffer.byteLength(stored)
  if (bytes <= MAX_VALUE_BYTES) return undefined
  return new BreakwaterError(
    'VALUE_TOO_LARGE',
    `A value of ${bytes} bytes was not stored: the limit is ${MAX_VALUE_BYTES}`,
  )
}

/** An entry on its way to those who wait for it, each of whom opens a value of its own. */
export class Content<V> {
  constructor(
    private readonly values: Values<V>,
    readonly stored: Stored,
    /** A value that nobody has been given yet, which saves the first of them a decode. */
    private spare?: V | null,
  ) {}

  open(): V | null {
    const { spare } = this
    this.spare = undefined
    return spare === undefined ? this.values.decode(this.stored) : spare
  }
}

/** No caller gets the loader's own object: a miss, like a hit, gives what the stored form holds. */
export class Values<V> {
  constructor(
    private readonly codec: Codec<V> | undefined,
    /** With a local tier plain JSON is always frozen, so that code cannot come to rely on which tier answered. */
    private readonly freezes: boolean,
  ) {}

  encode(value: unknown): Content<V> {
    if (value === null || value === undefined) return new Content(this, null)
    try {
      if (!this.codec) {
        const { stored, copy } = encodeAndCopy(value)
        return new Content(this, stored, this.frozenIfDue(copy, stored))
      }
      const encoded = this.codec.encode(value as V)
      if (typeof encoded === 'string') return new Content(this, encoded)
      if (ArrayBuffer.isView(encoded)) return new Content(this, Buffer.concat([BYTES, encoded]))
      throw invalid('the result of codec.encode', 'a string or a Buffer', encoded)
    } catch (error) {
      throw codecError('encoded', error)
    }
  }

  decode(stored: Stored): V | null {
    if (stored === null) return null
    try {
      if (!this.codec) return this.frozenIfDue(decode(stored as string), stored as string)
      const isBytes = typeof stored !== 'string' && stored[0] === BYTES[0]
      // Copied, because a codec may return a view of the bytes, and other callers decode the same ones.
      return this.codec.decode((isBytes ? Buffer.from(stored.subarray(1)) : stored.toString()) as never)
    } catch (error) {
      throw codecError('decoded', error)
    }
  }

  /** Only plain JSON can be frozen through and through, so only that is shared. Throws if it cannot be decoded. */
  share(stored: Stored): Copy<V> {
    const value = this.decode(stored)
    if (stored === null || (!this.codec && isPlainJson(stored as string))) return shareFrozen(value)
    // A reply's Buffer is a view of the socket's whole chunk, which keeping it would pin.
    const kept = typeof stored === 'string' ? stored : Buffer.from(stored)
    return { isNull: false, open: () => this.decode(kept), shared: undefined }
  }

  private frozenIfDue(value: unknown, stored: string): V {
    return (this.freezes && isPlainJson(stored) ? deepFreeze(value) : value) as V
  }
}
