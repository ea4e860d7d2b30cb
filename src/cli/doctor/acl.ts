import type { Primary } from '../../client/connection'
import { messageOf } from '../../errors'
import { type Finding, findingsOf } from './finding'

const { ok, warning, problem, skipped } = findingsOf('acl')

// Whole calls, since a server looks for keys and channels among the arguments. None of them is ever run.
// biome-ignore format: a list
export const CACHE_CALLS = [
  'evalsha 0 0', 'time', 'get KEY', 'mget KEY', 'set KEY 0', 'del KEY', 'pttl KEY', 'pexpire KEY 0', 'pexpireat KEY 0',
  'scan 0', 'strlen KEY', 'getrange KEY 0 0', 'setrange KEY 0 0', 'getbit KEY 0', 'bitcount KEY',
  'bitfield KEY SET u1 0 1', 'rename KEY KEY', 'xadd KEY * 0 0', 'zadd KEY 0 0', 'zcard KEY', 'zcount KEY 0 0',
  'zrange KEY 0 0', 'zrem KEY 0', 'zremrangebyrank KEY 0 0', 'zremrangebyscore KEY 0 0', 'zrevrangebyscore KEY 0 0',
  'zscore KEY 0', 'ping',
]
export const CHANNEL_CALLS = ['publish CHANNEL 0', 'subscribe CHANNEL']

const DENIED = `
if not redis.acl_check_cmd then return false end
local denied = {}
for _, call in ipairs(cjson.decode(ARGV[1])) do
  if not redis.acl_check_cmd(unpack(call)) then denied[#denied + 1] = call[1] end
end
return denied`

/** Asks the server what the connected user may do. It tries nothing out, so it writes nothing. */
export async function examineRights(primary: Primary, prefix: string): Promise<Finding[]> {
  const names: Record<string, string> = { KEY: `${prefix}cache:id`, CHANNEL: `${prefix}events` }
  const deniedOf = (calls: string[]) => {
    const filled = calls.map((call) => call.split(' ').map((word) => names[word] ?? word))
    return primary.send('EVAL', DENIED, '0', JSON.stringify(filled)) as Promise<string[] | null>
  }
  const grant = (commands: string[], pattern: string) =>
    `ACL SETUSER <user> ${pattern}${prefix}* ${commands.map((command) => `+${command}`).join(' ')}`

  let denied: string[] | null
  try {
    denied = await deniedOf(CACHE_CALLS)
  } catch (error) {
    if (!messageOf(error).startsWith('NOPERM')) throw error
    return [problem('This user may not run scripts with EVAL, which the cache needs.', grant(['eval', 'evalsha'], '~'))]
  }
  if (!denied) return [skipped('This user may run scripts. To tell more without writing needs Redis 7 or Valkey.')]
  const findings: Finding[] = []
  if (denied.length > 0) {
    findings.push(
      problem(`On keys under '${prefix}', this user may not run: ${denied.join(', ')}.`, grant(denied, '~')),
    )
  }
  const unheard = (await deniedOf(CHANNEL_CALLS)) ?? []
  if (unheard.length > 0) {
    const message = `This user may not ${unheard.join(' or ')} on '${names.CHANNEL}', so waiters have to poll.`
    findings.push(warning(message, grant(unheard, '&')))
  }
  return findings.length > 0 ? findings : [ok(`This user has the rights that a cache under '${prefix}' needs.`)]
}
