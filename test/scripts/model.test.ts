import assert from 'node:assert/strict'
import fc from 'fast-check'
import { MINUTE, useServer } from './harness'

const { contract } = useServer()

// Every span is either over before the next call or outlasts the test, so the model needs no clock.
const [BRIEF, LONG] = [1, 60 * MINUTE]

/** What one entry should do, written from the contracts. A grant's token is whatever the server chose. */
class Model {
  content?: { value: string | null; fresh: boolean }
  lock?: { nonce?: string; token?: string; backoff?: boolean }
  readonly tokens: string[] = []

  grant(nonce, ms, token) {
    assert.ok(!this.tokens.includes(token), 'a token was granted twice')
    this.tokens.push(token)
    this.lock = ms === LONG ? { nonce, token } : undefined
    return ['acquired', token]
  }

  read({ nonce, ms }, token) {
    if (this.content?.fresh) return this.content.value === null ? ['null', ''] : ['hit', this.content.value]
    if (!this.lock) return this.grant(nonce, ms, token)
    if (this.lock.backoff) return ['backoff']
    return this.lock.nonce === nonce ? ['acquired', this.lock.token] : ['wait']
  }

  fill({ token, ms, stale }, value) {
    if (token && this.lock?.token !== token) return ['refused', '']
    this.replace(ms === LONG || stale ? { value, fresh: ms === LONG } : undefined)
    return ['stored', ms]
  }

  replace(content?) {
    this.content = content
    this.lock = undefined
  }
}

/** For each kind of call: how it is sent, and the reply that the model expects. */
const CALLS = {
  'get-or-lock': {
    args: ({ nonce, ms }) => [nonce, ms],
    expect: (model, call, reply) => model.read(call, reply[1]),
  },
  'get-with-logical-expiry': {
    args: ({ nonce, ms }) => [nonce, ms],
    expect(model, call, reply) {
      const read = model.read(call, reply.flat().at(-1))
      if (model.content?.fresh !== false) return read
      return read[0] === 'acquired' ? ['refresh', [model.content.value, read[1]]] : ['stale', model.content.value]
    },
  },
  'set-with-jitter': {
    args: ({ value, ms, token, stale }) => [value, ms, token, 0, stale ? LONG : 0],
    expect: (model, call) => model.fill(call, call.value),
  },
  'set-null-marker': {
    args: ({ ms, token }) => [ms, token, 0],
    expect: (model, call) => model.fill({ ...call, stale: false }, null),
  },
  'compare-and-unlock': {
    args: ({ token, backoff }) => [token || 'none', backoff],
    expect(model, { token, backoff }) {
      if (model.lock?.token !== token) return ['not-held', '']
      model.lock = backoff === LONG ? { backoff: true } : undefined
      return ['released', '']
    },
  },
  'extend-lock': {
    args: ({ token, ms }) => [token || 'none', ms],
    expect(model, { token, ms }) {
      if (model.lock?.token !== token) return ['not-held', '']
      if (ms === BRIEF) model.lock = undefined
      return ['extended', '']
    },
  },
  'take-lock': {
    args: ({ nonce, ms }) => [nonce, ms],
    expect(model, { nonce, ms }, reply) {
      model.replace()
      return model.grant(nonce, ms, reply[1])
    },
  },
  invalidate: {
    args: () => [],
    expect(model) {
      const existed = model.content || model.lock
      model.replace()
      return [existed ? 'removed' : 'absent', '']
    },
  },
}

const step = fc.record({
  script: fc.constantFrom(...Object.keys(CALLS), 'get-or-lock', 'get-with-logical-expiry', 'set-with-jitter'),
  ms: fc.constantFrom(LONG, LONG, BRIEF),
  backoff: fc.constantFrom(0, 0, BRIEF, LONG),
  stale: fc.boolean(),
  value: fc.constantFrom('a', 'b', '', '\0bw1n-looks like a header'),
  /** Counted back from the latest grant. Beyond the first there is no token. */
  grant: fc.constantFrom(1, 1, 1, 2, 3, 99),
  /** Delivers the call from this many steps ago once more, in place of a new one. */
  again: fc.constantFrom(0, 0, 0, 0, 0, 0, 1, 2, 3, 6),
})

contract('an entry follows its model through new, repeated and late calls', async ({ call, redis, elapse }) => {
  const seen = new Set()
  const property = fc.asyncProperty(fc.array(step, { minLength: 25, maxLength: 25 }), async (steps) => {
    await redis.del('k')
    const model = new Model()
    const sent = []
    for (const [index, next] of steps.entries()) {
      const made = sent[index - next.again] ?? { ...next, nonce: index, token: model.tokens.at(-next.grant) ?? '' }
      sent.push(made)
      const args = CALLS[made.script].args(made)
      const reply = await call(made.script, 'k', ...args)
      const expected = CALLS[made.script].expect(model, made, reply)
      assert.deepEqual(reply.slice(0, expected.length), expected, `step ${index}`)
      seen.add(reply[0])
      if (args.includes(BRIEF)) await elapse(BRIEF + 1)
      const ttl = await redis.pttl('k')
      if (model.content || model.lock) assert.ok(ttl > 0, `step ${index} left no TTL`)
    }
  })
  await fc.assert(property, { seed: 20130402, numRuns: 60, endOnFailure: true })
  const replies =
    'absent acquired backoff extended hit not-held null refresh refused released removed stale stored wait'
  assert.equal([...seen].sort().join(' '), replies, 'the runs should reach every reply')
})
