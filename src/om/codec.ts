import { type Entity, EntityId, EntityKeyName, type Schema } from 'redis-om'
import { decode, encode } from '../cache/codec'
import { invalid } from '../checks'

/** When a loaded entity's own key expires, in milliseconds since the epoch. The codec takes it off again. */
export const EXPIRES_AT = Symbol('expiresAt')

type Stored = [fields: Entity, id: string | null, expiresAt: number | null]

/** redis-om takes a date as ISO text or as seconds since the epoch too, and always gives back a Date. */
function asDate(name: string, value: unknown): unknown {
  if (typeof value !== 'string' && typeof value !== 'number') return value
  const date = new Date(typeof value === 'number' ? value * 1000 : value)
  if (Number.isNaN(date.getTime())) throw invalid(`the field '${name}'`, 'a date', value)
  return date
}

/** Stores entities whole: with their dates, their points, and the two symbols that `save` needs to find their key. */
export function schemaCodec<T extends Entity>(
  schema: Schema<T>,
): { encode(entity: T): string; decode(stored: string): T } {
  if (!Array.isArray(schema?.fields)) throw invalid('schema', 'a redis-om Schema', schema)
  const keyStart = `${schema.schemaName}:`
  const dates = schema.fields.filter(({ type }) => type === 'date').map(({ name }) => name)
  return {
    encode(entity: Entity & { [EXPIRES_AT]?: number }) {
      const { [EntityId]: id = null, [EntityKeyName]: _, [EXPIRES_AT]: expiresAt = null, ...fields } = entity
      for (const name of dates) if (name in fields) fields[name] = asDate(name, fields[name]) as Date
      return encode([fields, id, expiresAt] satisfies Stored)
    },
    decode(stored) {
      const [entity, id, expiresAt] = decode(stored) as Stored
      // Decided at each read, so that no tier serves an entity for longer than Redis keeps it.
      if (expiresAt !== null && expiresAt <= Date.now()) return null as never
      if (id !== null) {
        entity[EntityId] = id
        entity[EntityKeyName] = keyStart + id
      }
      return entity as T
    },
  }
}
