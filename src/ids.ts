import { invalid } from './checks'

export const DEFAULT_PREFIX = 'bw:'

export type Ids<Id> = Iterable<Id> | AsyncIterable<Id>

/** Reads any iterable in arrays of `size`, without paying for a promise on each item of a synchronous one. */
export async function* inChunks<Id>(ids: Ids<Id>, size: number): AsyncGenerator<Id[]> {
  const chunk: Id[] = []
  if (typeof ids !== 'object' || ids === null || !(Symbol.iterator in ids || Symbol.asyncIterator in ids)) {
    throw invalid('ids', 'an iterable or an async iterable', ids)
  }
  if (Symbol.asyncIterator in ids) {
    for await (const id of ids) if (chunk.push(id) === size) yield chunk.splice(0)
  } else {
    for (const id of ids) if (chunk.push(id) === size) yield chunk.splice(0)
  }
  if (chunk.length > 0) yield chunk
}

/** The text that stands for an id in its Redis key. */
export function idText(id: unknown, name = 'id'): string {
  if (typeof id === 'string') {
    // UTF-8 has one replacement for every lone surrogate, so two such ids would share an entry.
    if (id.isWellFormed()) return id
    throw invalid(name, 'well-formed Unicode', id)
  }
  if (Number.isFinite(id) || typeof id === 'bigint') return `${id}`
  throw invalid(name, "a string, a finite number or a bigint (for any other id, give the cache a 'key' option)", id)
}
