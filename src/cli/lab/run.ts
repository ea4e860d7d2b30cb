import { accessSync, constants, statSync, writeFileSync } from 'node:fs'
import { dirname, resolve } from 'node:path'
import { messageOf } from '../../errors'
import { pageHtml } from '../page/html'
import { panelText, tableText } from '../page/text'
import { printable, showProgress } from '../terminal'
import { Lab } from './lab'
import { offer } from './offer'
import { type Setting, settingOf } from './scenarios'
import { conduct, progressOf, type Trial, trialsOf } from './trials'
import { introOf, labView, panelOf, shortfallsOf, summaryOf } from './view'

interface LabFlags {
  scenario: string
  defences?: string
  rate: number
  duration: number
  processes: number
  json?: boolean
  html?: string
  serve?: number
}

async function report(lab: Lab, setting: Setting, trials: Trial[], { json, html }: LabFlags): Promise<void> {
  if (!json) console.log(`${introOf(setting).replaceAll('. ', '.\n')}\n`)
  for (const trial of trials) {
    await conduct(lab, trial, () => showProgress(progressOf(trial)))
    showProgress('')
    if (!json) console.log(`${panelText({ ...panelOf(trial), table: undefined })}\n`)
    else for (const shortfall of shortfallsOf(trial)) console.error(shortfall)
  }
  console.log(json ? JSON.stringify(trials) : tableText(summaryOf(trials)).join('\n'))
  if (html === undefined) return
  writeFileSync(html, pageHtml('lab', { view: labView(setting, trials) }))
  console[json ? 'error' : 'log'](`\nReport: ${printable(resolve(html))}`)
}

/** A path that cannot be written should not cost a minute to find out. */
function expectWritable(file: string): void {
  try {
    const existing = statSync(file, { throwIfNoEntry: false })
    if (existing?.isDirectory()) throw new Error('it is a folder')
    accessSync(existing ? file : dirname(file), constants.W_OK)
  } catch (error) {
    throw new Error(`cannot write the report to ${file}: ${messageOf(error)}`)
  }
}

/** If this process is killed, its Redis and its workers notice and end by themselves. */
export async function runLab(flags: LabFlags): Promise<void> {
  const setting = settingOf(flags)
  const trials = trialsOf(setting, flags.scenario, flags.defences)
  if (flags.html !== undefined) expectWritable(resolve(flags.html))
  process.stdout.on('error', () => process.exit(1))
  const lab = await Lab.open(setting.processes)
  try {
    if (flags.serve !== undefined) return await offer(lab, setting, flags.serve)
    await report(lab, setting, trials, flags)
  } catch (error) {
    await lab.close()
    throw error
  }
  await lab.close()
}
