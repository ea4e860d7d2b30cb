/** Counts work in progress, so that closing can wait for it. */
export class Pending {
  private count = 0
  private onIdle: (() => void) | undefined

  begin(): void {
    this.count++
  }

  end(): void {
    if (--this.count === 0) this.onIdle?.()
  }

  async idle(): Promise<void> {
    if (this.count === 0) return
    await new Promise<void>((resolve) => {
      this.onIdle = resolve
    })
  }
}
