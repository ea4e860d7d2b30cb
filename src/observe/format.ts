export const formatCount = (value: number) => Math.round(value).toLocaleString('en-US')
export const formatShare = (share: number) => `${Number((share * 100).toFixed(1))}%`
