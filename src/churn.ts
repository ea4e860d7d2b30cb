/**
 * For a Map that things pass through quickly: assign its result before each add. Once V8 has moved such a table
 * to the old generation, every table that it outgrows is made there too, and keeps whatever passed through it alive
 * until a full collection.
 */
export function renewed<Key, Value>(table: Map<Key, Value>): Map<Key, Value> {
  return table.size > 0 ? table : new Map()
}
