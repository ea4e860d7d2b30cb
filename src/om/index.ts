export { schemaCodec } from './codec'
export { type CachedRepository, type CacheRepositoryOptions, cacheRepository } from './repository'
