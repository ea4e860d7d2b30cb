import { createClient } from '@libsql/client'

export interface Product {
  id: number
  name: string
  priceCents: number
  updatedAt: Date
}

const SEED_ROWS = 10_000
const PAGE = 5000

/** `url` is a `file:` URL for embedded SQLite, or the address of a libSQL server. */
export async function openDatabase(url: string) {
  const db = createClient({ url })
  if (url.startsWith('file:')) await db.executeMultiple('PRAGMA busy_timeout = 5000; PRAGMA journal_mode = WAL')

  return {
    async seed(): Promise<void> {
      await db.executeMultiple(`
        CREATE TABLE IF NOT EXISTS products (id INTEGER PRIMARY KEY, name TEXT, price_cents INTEGER, updated_at INTEGER);
        WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < ${SEED_ROWS})
        INSERT OR IGNORE INTO products SELECT id, 'Product ' || id, 100 + id % 9900, unixepoch() * 1000 FROM n`)
    },

    async find(ids: number[]): Promise<Map<number, Product>> {
      const { rows } = await db.execute(`SELECT * FROM products WHERE id IN (${ids.map(() => '?')})`, ids)
      const products = rows.map((row) => ({
        id: Number(row.id),
        name: String(row.name),
        priceCents: Number(row.price_cents),
        updatedAt: new Date(Number(row.updated_at)),
      }))
      return new Map(products.map((product) => [product.id, product]))
    },

    async save(id: number, name: string, priceCents: number): Promise<void> {
      await db.execute('INSERT OR REPLACE INTO products VALUES (?, ?, ?, ?)', [id, name, priceCents, Date.now()])
    },

    async *allIds(): AsyncGenerator<number> {
      for (let last = 0, found = PAGE; found === PAGE; ) {
        const { rows } = await db.execute('SELECT id FROM products WHERE id > ? ORDER BY id LIMIT ?', [last, PAGE])
        found = rows.length
        for (const row of rows) {
          last = Number(row.id)
          yield last
        }
      }
    },
  }
}
