import assert from 'node:assert/strict'
import { test } from 'node:test'
import fc from 'fast-check'
import { Bag } from '../src/bag'

test('a bag holds what a Set would, through any adds and deletes', () => {
  const steps = fc.array(fc.tuple(fc.boolean(), fc.nat(5)), { size: 'medium' })
  const behavesAsSet = (steps) => {
    const items = Array.from({ length: 6 }, () => ({ place: 0 }))
    const [bag, set] = [new Bag(), new Set()]
    for (const [adds, at] of steps) {
      const item = items[at]
      assert.equal(bag.has(item), set.has(item))
      if (!adds) assert.equal(bag.delete(item), set.delete(item))
      else if (!set.has(item)) for (const each of [bag, set]) each.add(item)
      assert.equal(bag.size, set.size)
      assert.ok(bag.list().every((each) => set.has(each)))
    }
  }
  fc.assert(fc.property(steps, behavesAsSet), { seed: 1 })
})
