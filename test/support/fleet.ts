import { fork } from 'node:child_process'
import { once } from 'node:events'
import { deferred } from './wait'

/** A real process with a client and a breakwater of its own. */
export async function startMember(port: number, options = {}) {
  const child = fork(require.resolve('./fleet-member'), [JSON.stringify({ port, options })], {
    execArgv: ['-r', 'ts-node/register/transpile-only', ...process.execArgv.filter((flag) => flag.includes('strip'))],
    serialization: 'advanced',
  })
  const exited = once(child, 'exit')
  const calls = []
  child.on('message', ({ call, result, error }) => (error ? calls[call].reject(error) : calls[call].resolve(result)))
  child.on('exit', () => {
    for (const call of calls) call.reject(new Error('the member has exited'))
  })

  const member = {
    /**
     * Runs a function in the member. It travels as text, so it sees only its arguments:
     * `({ breakwater, redis, state, sleep, now }, ...args)`.
     */
    run(task, ...args) {
      const reply = deferred()
      child.send({ call: calls.push(reply) - 1, source: String(task), args })
      return reply.promise
    },
    async kill() {
      child.kill('SIGKILL')
      await exited
    },
  }
  await member.run(({ redis }) => redis.ping())
  return member
}

export async function startFleet(size: number, port: number, options = {}) {
  const members = await Promise.all(Array.from({ length: size }, () => startMember(port, options)))
  return {
    members,
    run: (task, ...args) => Promise.all(members.map((member) => member.run(task, ...args))),
    stop: () => Promise.all(members.map((member) => member.kill())),
  }
}
