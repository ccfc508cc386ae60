// Sends the browser's time zone to the server in a cookie, and refreshes relative times such as "5 min ago".
document.cookie = `zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/; max-age=31536000; samesite=lax`;

const TIME_UNITS = [[86400, "d"], [3600, "h"], [60, "min"]];

function formatRelativeTime(seconds) {
  const [unitSeconds, unit] = TIME_UNITS.find(([unitSeconds]) => Math.abs(seconds) >= unitSeconds) ?? [];
  if (!unitSeconds) return seconds > -5 ? "just now" : "in under a minute";
  return seconds > 0
    ? `${Math.floor(seconds / unitSeconds)} ${unit} ago`
    : `in ${Math.round(-seconds / unitSeconds)} ${unit}`;
}

setInterval(() => {
  for (const timeElement of document.querySelectorAll("time[data-relative-time]")) {
    timeElement.textContent = formatRelativeTime((Date.now() - Date.parse(timeElement.dateTime)) / 1000);
  }
}, 20000);
