import { command, type PrivateServer } from './servers'

/** Moves a key's slot to the next primary as redis-cli does. `midway` runs while the old owner is answering ASK. */
export async function moveSlotOf(key: string, primaries: PrivateServer[], midway: () => Promise<unknown>) {
  const slot = await command(primaries[0], 'CLUSTER', 'KEYSLOT', key)
  // A primary always knows its own slots, while what it has heard of the others' may be old.
  const owns = async (server: PrivateServer) =>
    (await command(server, 'CLUSTER', 'SLOTS')).some(
      ([first, last, [, port]]) => first <= slot && slot <= last && port === server.port,
    )
  const owner = (await Promise.all(primaries.map(owns))).indexOf(true)
  const [from, to, other] = [0, 1, 2].map((step) => primaries[(owner + step) % 3])
  const [fromId, toId] = await Promise.all([from, to].map((server) => command(server, 'CLUSTER', 'MYID')))
  await command(to, 'CLUSTER', 'SETSLOT', slot, 'IMPORTING', fromId)
  await command(from, 'CLUSTER', 'SETSLOT', slot, 'MIGRATING', toId)
  const keys = await command(from, 'CLUSTER', 'GETKEYSINSLOT', slot, 1000)
  if (keys.length > 0) await command(from, 'MIGRATE', to.host, to.port, '', 0, 5000, 'KEYS', ...keys)
  await midway()
  for (const server of [to, from, other]) await command(server, 'CLUSTER', 'SETSLOT', slot, 'NODE', toId)
}

/** From here the primary confirms writes that its replica will never see. */
export async function cutReplication(primary: PrivateServer) {
  await command(primary, 'ACL', 'SETUSER', 'default', '-psync', '-sync')
  await command(primary, 'CLIENT', 'KILL', 'TYPE', 'replica')
}
