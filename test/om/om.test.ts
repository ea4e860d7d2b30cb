import assert from 'node:assert/strict'
import { after, before, describe, test } from 'node:test'
import { EntityId, EntityKeyName, Repository, Schema } from 'redis-om'
import { createClient } from 'redis4'
import { cacheRepository, schemaCodec } from '../../src/om'
import { useBreakwaters } from '../support/breakwaters'
import { eventually } from '../support/wait'

const fields = {
  title: { type: 'string', field: 't' },
  year: { type: 'number' },
  live: { type: 'boolean' },
  released: { type: 'date' },
  studio: { type: 'point' },
  genres: { type: 'string[]' },
}
const schema = new Schema('shop:album', fields, { dataStructure: 'HASH' })
const album = () => ({
  title: 'Tide',
  year: 0,
  live: false,
  released: new Date('1999-12-31T23:59:59.500Z'),
  studio: { longitude: -0.17, latitude: 51.53 },
  genres: ['folk', 'jazz'],
})

describe('redis-om', () => {
  const rig = useBreakwaters()
  let client
  let repository
  before(async () => {
    client = await createClient({ url: rig.server.url })
      .on('error', () => {})
      .connect()
    repository = new Repository(schema, client)
  })
  after(() => client.disconnect())
  const open = (options = {}) => cacheRepository(rig.open(), repository, { schema, ttl: '1m', ...options })

  for (const [tier, options] of Object.entries({ redis: {}, local: { local: { max: 100, ttl: '1m' } } })) {
    const hit = (albums, id) =>
      eventually(async () => {
        const hits = albums.cache.stats()[`${tier}Hits`]
        const entity = await albums.fetch(id)
        return albums.cache.stats()[`${tier}Hits`] > hits && entity
      })

    test(`${tier}: a miss and a hit equal the repository's own answer, symbols included`, async () => {
      const albums = open(options)
      const id = (await albums.save({ ...album(), released: '1999-12-31', extra: 5 }))[EntityId]
      const bare = await repository.fetch(id)
      assert.deepEqual(await albums.fetch(id), bare)
      assert.deepEqual(await hit(albums, id), bare)
      assert.equal(albums.cache.stats().loads, 1)
    })

    test(`${tier}: fetch, change and save makes no duplicate, and changes no other caller's copy`, async () => {
      const albums = open(options)
      await albums.save('a', album())
      const entity = await hit(albums, 'a')
      entity.genres.push('punk')
      entity.studio.latitude = 1
      entity.released.setUTCFullYear(2005)
      assert.deepEqual(await albums.fetch('a'), await repository.fetch('a'))
      await albums.save(entity)
      assert.deepEqual(await rig.admin.keys('shop:album:*'), ['shop:album:a'])
      assert.deepEqual(await albums.fetch('a'), entity)
    })

    test(`${tier}: an entity is not served for longer than Redis keeps it`, async () => {
      const albums = open(options)
      for (const id of ['a', 'b', 'c']) await albums.save(id, album())
      await albums.fetch(['a', 'b', 'c'])
      await albums.expire(['a', 'c'], 2)
      await albums.expireAt('b', new Date(Date.now() + 2000))
      assert.deepEqual(await albums.fetch('a', 'b', 'c'), await repository.fetch('a', 'b', 'c'))
      await albums.save('c', await albums.fetch('c'))
      await eventually(async () => (await rig.admin.exists('shop:album:a', 'shop:album:b')) === 0)
      assert.deepEqual(await albums.fetch(['a', 'b', 'c']), [null, null, await repository.fetch('c')])
    })
  }

  test('a missing entity is null until it is saved, and again once it is removed', async () => {
    const albums = open({ bloom: { capacity: 100 } })
    await albums.cache.bloom.rebuild(() => ['a'])
    assert.deepEqual(await albums.fetch(['a', 'b']), [null, null])
    assert.equal(await albums.fetch('a'), null)
    assert.equal(albums.cache.stats().loads, 1)
    for (const id of ['a', 'b', 'c']) await albums.save(id, { live: false })
    assert.deepEqual(await albums.fetch(['b', 'a']), await repository.fetch(['b', 'a']))
    await albums.remove('a', 'b')
    await albums.remove([])
    assert.deepEqual(await albums.fetch(['a', 'b', 'c']), [null, null, await repository.fetch('c')])
  })

  test('a write that fails after it was applied still invalidates', async (t) => {
    const albums = open()
    await albums.save('a', album())
    await albums.fetch('a')
    const { save } = Repository.prototype
    t.mock.method(repository, 'save', (...args) => save.apply(repository, args).then(() => assert.fail('reply lost')))
    await assert.rejects(albums.save('a', { title: 'Ebb' }), /reply lost/)
    assert.equal((await albums.fetch('a')).title, 'Ebb')
  })

  test('a fallback answers with its entity when the repository fails', async (t) => {
    t.mock.method(repository, 'fetch', () => assert.fail('down'))
    assert.deepEqual(await open({ fallback: (id) => (id === 'a' ? album() : null) }).fetch('a', 'b'), [album(), null])
  })

  test('the codec keeps entities from another origin whole, and ready to save', async () => {
    const load = (id) => ({ ...album(), released: id === 'iso' ? '1970-01-02' : 86_400, [EntityId]: id })
    const cache = rig.cache({ codec: schemaCodec(schema), load })
    for (const id of ['iso', 'iso', 'epoch']) {
      const symbols = { [EntityId]: id, [EntityKeyName]: `shop:album:${id}` }
      assert.deepEqual(await cache.get(id), { ...album(), released: new Date(86_400_000), ...symbols })
    }
    await assert.rejects(cache.set('x', { released: 'soon' }), /'released' must be a date/)
  })

  test('the codec keeps nested JSON documents, and its stored form', () => {
    const codec = schemaCodec(new Schema('tour', { first: { type: 'date', path: '$.stops[0].on' } }))
    const tour = { stops: [{ on: new Date(5), note: null }], [EntityId]: 'a', [EntityKeyName]: 'tour:a' }
    const stored = '~[[{"stops":[{"on":5,"note":null}]},[],"a",null],[["Date",0,"stops",0,"on"]]]'
    assert.equal(codec.encode(tour), stored)
    assert.deepEqual(codec.decode(stored), tour)
  })

  test('bad input is refused by name, and nothing is lost', async () => {
    assert.throws(() => open({ schema: undefined }), /schema must be/)
    assert.throws(() => open({ load() {} }), /load must be left/)
    assert.throws(() => open({ tll: 1 }), /no option 'tll'/)
    assert.throws(() => cacheRepository(rig.open(), schema, { schema }), /repository must be/)
    await assert.rejects(open({ schema: new Schema('other', fields) }).fetch('a'), /the repository's own/)
    const albums = open()
    await albums.save('a', album())
    await assert.rejects(albums.save('a'), /entity must be/)
    await assert.rejects(albums.fetch(undefined), /id must be/)
    assert.equal((await albums.fetch('a')).title, 'Tide')
  })
})
