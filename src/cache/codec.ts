import { types } from 'node:util'
import { BreakwaterError } from '../errors'

// Plain JSON is stored as it is. Anything else is `~[tree, marks]`: the tree is JSON, and each mark names a type and
// the path to revive, innermost first. Decoding is one JSON.parse and a step for each mark, and the stored form does
// not move with a library's releases.
const MARKED = '~'
const MAX_DEPTH = 500

type Step = string | number
type Mark = [type: string, ...path: Step[]]
type Tree = Record<Step, unknown>
type Root = [tree: unknown, marks: Mark[]]

const REVIVE: Record<string, (flat: never) => unknown> = {
  Date: (time: number | null) => new Date(time ?? Number.NaN),
  bigint: BigInt,
  number: Number,
  undefined: () => undefined,
  Buffer: (base64: string) => Buffer.from(base64, 'base64'),
  Uint8Array: (base64: string) => new Uint8Array(Buffer.from(base64, 'base64')),
  Map: (entries: [unknown, unknown][]) => new Map(entries),
  Set: (items: unknown[]) => new Set(items),
}

/** Copies a value into a tree that JSON can hold. */
class Flattener {
  readonly marks: Mark[] = []
  /** False once a part of the value has been left for JSON to rewrite. */
  isCopy = true
  private readonly path: Step[] = []
  private readonly ancestors: object[] = []

  flatten(value: unknown): unknown {
    switch (typeof value) {
      case 'string':
      case 'boolean':
        return value
      case 'number':
        if (Object.is(value, -0)) return this.mark('number', '-0')
        return Number.isFinite(value) ? value : this.mark('number', String(value))
      case 'bigint':
        return this.mark('bigint', String(value))
      case 'undefined':
        return this.mark('undefined', null)
      case 'object': {
        if (value === null) return null
        if (this.ancestors.includes(value)) this.refuse('refers to an object that contains it')
        if (this.ancestors.push(value) > MAX_DEPTH) this.refuse(`is nested more than ${MAX_DEPTH} deep`)
        const marksBefore = this.marks.length
        const flat = this.flattenObject(value)
        this.ancestors.pop()
        // A hidden toJSON may be there to leave a secret out, and the copy would not have it.
        if (this.marks.length > marksBefore || !('toJSON' in value)) return flat
        this.isCopy = false
        return value
      }
      default:
        return this.refuse(`is a ${typeof value}`)
    }
  }

  private flattenObject(value: object): unknown {
    // By name, since a test runner's sandbox has classes of its own. A subclass has another name, and is refused.
    const prototype = Object.getPrototypeOf(value)
    const isPlain = prototype === Object.prototype || prototype === null
    const kind: string = isPlain ? 'Object' : prototype === Array.prototype ? 'Array' : prototype.constructor?.name
    if (kind === 'Array' && Array.isArray(value)) return this.flattenItems(value)
    if (kind === 'Date' && types.isDate(value)) return this.mark(kind, value.getTime())
    if ((kind === 'Map' && types.isMap(value)) || (kind === 'Set' && types.isSet(value))) {
      return this.mark(kind, this.flattenItems([...value]))
    }
    if ((kind === 'Buffer' || kind === 'Uint8Array') && types.isUint8Array(value)) {
      return this.mark(kind, Buffer.from(value).toString('base64'))
    }
    if (kind !== 'Object') this.refuse(`is an instance of ${kind}`)
    if (!isPlain && Object.getPrototypeOf(prototype) !== null) this.refuse('inherits from another object')
    for (const symbol of Object.getOwnPropertySymbols(value)) {
      if (Object.prototype.propertyIsEnumerable.call(value, symbol)) this.refuse(`has the key ${String(symbol)}`)
    }
    const flat: Tree = { ...value }
    for (const name of Object.keys(flat)) {
      const child = flat[name]
      const flatChild = this.flattenChild(name, child)
      if (flatChild !== child) flat[name] = flatChild
    }
    return flat
  }

  private flattenItems(items: unknown[]): unknown[] {
    const flat = new Array(items.length)
    for (let index = 0; index < flat.length; index++) flat[index] = this.flattenChild(index, items[index])
    return flat
  }

  private flattenChild(step: Step, child: unknown): unknown {
    if (typeof child === 'string') return child
    this.path.push(step)
    const flat = this.flatten(child)
    this.path.pop()
    return flat
  }

  private mark(type: string, flat: unknown): unknown {
    this.marks.push([type, ...this.path])
    return flat
  }

  private refuse(reason: string): never {
    const where = this.path.map((step) => (typeof step === 'number' ? `[${step}]` : `.${step}`)).join('')
    const advice = 'Return plain data from the loader, or give the cache a codec'
    throw new BreakwaterError('CODEC_ERROR', `value${where} ${reason}, which cannot be stored. ${advice}`)
  }
}

function flattened(value: unknown) {
  const flattener = new Flattener()
  const root: Root = [flattener.flatten(value), flattener.marks]
  const stored = flattener.marks.length === 0 ? JSON.stringify(root[0]) : MARKED + JSON.stringify(root)
  return { stored, root, isCopy: flattener.isCopy }
}

export function encode(value: unknown): string {
  return flattened(value).stored
}

/** `copy` is what `decode(stored)` would give, at a fraction of the cost. */
export function encodeAndCopy(value: unknown): { stored: string; copy: unknown } {
  const { stored, root, isCopy } = flattened(value)
  return { stored, copy: isCopy ? revive(root) : decode(stored) }
}

export function isPlainJson(stored: string): boolean {
  return stored[0] !== MARKED
}

export function decode(stored: string): unknown {
  return isPlainJson(stored) ? JSON.parse(stored) : revive(JSON.parse(stored.slice(1)))
}

/** Changes the tree in place. */
function revive(root: Root): unknown {
  for (const mark of root[1]) {
    let parent = root as object as Tree
    let step: Step = 0
    for (let at = 1; at < mark.length; at++) {
      parent = parent[step] as Tree
      step = mark[at]
      // A damaged entry must not reach a prototype.
      if (!Object.hasOwn(parent, step)) throw new SyntaxError(`The entry marks '${step}', which it does not hold`)
    }
    if (!Object.hasOwn(REVIVE, mark[0])) throw new SyntaxError(`The entry marks the unknown type '${mark[0]}'`)
    parent[step] = REVIVE[mark[0]](parent[step] as never)
  }
  return root[0]
}
