// The page's own words, in English and in Korean.

/** @type {Map<string, string[]>} */
const WORDS = new Map(
  Object.entries({
    other_language: ["한국어", "English"],
    to_dark: ["Dark", "어둡게"],
    to_light: ["Light", "밝게"],
    up: ["up for {}", "가동 {}"],
    well: ["All is well", "모두 정상입니다"],
    lost: ["Lost contact with the runtime", "런타임과 연결이 끊겼습니다"],
    lost_detail: ["The figures below are from {}. Trying again.", "아래 수치는 {} 기준입니다. 다시 연결하는 중입니다."],
    denied: ["Access refused", "접근이 거부되었습니다"],
    denied_advice: [
      "The runtime answers, but not to this address or token. See [access] in the settings.",
      "런타임은 응답하지만 이 주소나 토큰을 허용하지 않습니다. 설정의 [access]를 확인하세요.",
    ],
    dry_run: ["DRY RUN", "모의 실행"],
    pretended: ["orders are only pretended", "주문을 보내지 않습니다"],
    real_orders: ["real orders", "실제 주문"],
    read_only: ["read-only", "조회 전용"],
    since: ["since {}", "{}부터"],
    ends_in: ["ends in {}", "{} 뒤 해제"],
    lasted: ["lasted {}", "{} 동안"],
    ongoing: ["ongoing", "진행 중"],
    ago: ["{} ago", "{} 전"],
    more: ["and {} more", "외 {}개"],

    actor_failed: ["Actor given up", "액터 복구 포기"],
    stalled: ["Venue's thread stalled", "거래소 스레드 멈춤"],
    ban: ["Banned", "차단됨"],
    credential_refused: ["Credential refused", "인증 거부됨"],
    feed_failed: ["Feed failed", "피드 실패"],
    order_unknown: ["Order outcome unknown", "주문 결과 불명"],
    crash_loop: ["Crash loop", "반복되는 비정상 종료"],
    feed_down: ["Feed down", "피드 중단"],
    store_down: ["Shared state unreachable", "공유 상태에 접근 불가"],
    retries_exhausted: ["Retries ran out", "재시도 소진"],
    throttle: ["Throttled", "호출 제한됨"],
    halted: ["New orders halted", "신규 주문 중지됨"],
    blocked: ["Blocked by the venue's firewall", "거래소 방화벽에 막힘"],
    unreachable: ["Cannot reach", "연결할 수 없음"],
    order_turned_up: ["Order turned up after \"not sent\"", "미전송으로 처리한 주문이 발견됨"],
    cancel_delayed: ["Cancel delayed", "취소 지연"],
    journal_down: ["Order journal cannot be written", "주문 기록을 쓸 수 없음"],
    state_restored: ["State directory was deleted", "상태 디렉터리가 삭제됨"],
    cap_reached: ["Cap refuses orders", "상한에 걸려 주문 거부됨"],
    quota_refused: ["Calls refused for lack of quota", "한도 부족으로 호출 거부됨"],
    waiting: ["Waiting", "대기 중"],
    store_slow: ["Shared state is slow", "공유 상태가 느림"],
    call_refused: ["Calls refused", "호출 거부됨"],
    bot_closed: ["Bot's socket closed", "봇의 소켓을 닫음"],
    calls_failing: ["Some calls fail", "일부 호출 실패"],
    order_settled: ["End of an unknown order", "결과 불명 주문 확인"],
    restart: ["Actor restarted", "액터 재시작"],
    disconnect: ["Socket lost", "소켓 끊김"],
    ended_reconnected: ["back after {}", "{} 뒤 다시 연결됨"],
    ended_open: ["open", "미체결"],
    ended_filled: ["filled", "체결됨"],
    ended_cancelled: ["cancelled", "취소됨"],
    ended_rejected: ["rejected", "거부됨"],
    ended_not_sent: ["never arrived", "접수되지 않음"],
    ended_found: ["found by its bot", "봇이 조회함"],
    ended_not_followed: ["never found out; check the account", "끝내 확인되지 않음, 계좌를 확인하세요"],

    limits: ["Limits", "호출 한도"],
    per: ["per {}", "{}당"],
    account: ["account {}", "계정 {}"],
    left: ["{} left", "{} 남음"],
    paused: ["paused", "중지"],
    paused_for: ["paused for {}", "{} 뒤 재개"],
    ours: ["This process", "이 프로세스"],
    other_processes: ["Other running processes", "실행 중인 다른 프로세스"],
    ended_processes: ["Held for processes that ended", "종료된 프로세스 몫으로 보류"],
    outsiders: ["Outsiders", "외부 사용"],
    venue_says: ["Venue's reading", "거래소 집계"],
    queue: ["Queue", "대기열"],
    wait: ["Wait, mean / max", "대기 평균 / 최대"],
    spender: ["Caller", "호출자"],
    last_minute: ["Minute", "1분"],
    last_hour: ["Hour", "1시간"],
    longest_wait: ["Wait", "대기"],
    nobody: ["Nobody here has spent it in the last hour.", "최근 1시간 동안 이 프로세스에서 쓰지 않았습니다."],
    "(fallback)": ["(fallback)", "(대체 조회)"],
    "(feed)": ["(feeds)", "(피드)"],
    "(orders)": ["(order tracking)", "(주문 추적)"],
    "(reference)": ["(clock and symbols)", "(시각·종목 정보)"],
    "(others)": ["(other callers)", "(그 밖의 호출자)"],
    "(other bots)": ["(other bots)", "(그 밖의 봇)"],
    "(unidentified)": ["(unidentified)", "(확인되지 않은 호출자)"],
    "(tokens)": ["(tokens)", "(토큰)"],

    limit_weight: ["weight", "가중치"],
    limit_requests: ["requests", "요청 수"],
    limit_orders: ["orders", "주문"],
    limit_order: ["order", "주문"],
    limit_connections: ["connections", "소켓 연결"],
    limit_dial: ["dial", "소켓 연결"],
    limit_market: ["market", "종목 목록"],
    limit_candle: ["candle", "캔들"],
    limit_trade: ["trade", "체결"],
    limit_ticker: ["ticker", "현재가"],
    limit_orderbook: ["orderbook", "호가"],
    limit_quotes: ["quotes", "시세"],
    limit_query: ["query", "조회"],
    limit_rest: ["rest", "REST 호출"],
    limit_token: ["token", "토큰 발급"],
    limit_approval: ["approval", "접속키 발급"],
    limit_other: ["other", "기타"],
    limit_unlisted: ["unlisted", "목록에 없는 호출"],
    limit_default: ["default", "일반 호출"],
    limit_sapi: ["sapi", "SAPI 호출"],
    "limit_order-test": ["order-test", "주문 테스트"],
    "limit_order-cancel-all": ["order-cancel-all", "일괄 취소"],
    "limit_websocket-connect": ["websocket-connect", "소켓 연결"],
    "limit_websocket-connect-private": ["websocket-connect-private", "개인 소켓 연결"],

    refusals: ["Not sent, since the start", "보내지 않은 호출 (시작 이후)"],
    reason: ["Reason", "사유"],
    count: ["Count", "횟수"],
    refused_quota: ["no quota", "한도 부족"],
    refused_cap: ["a cap", "상한 초과"],
    refused_halted: ["halted", "주문 중지"],
    refused_forbidden: ["not allowed", "권한 없음"],
    refused_invalid: ["invalid", "잘못된 호출"],
    refused_unreachable: ["unreachable", "연결 불가"],
    refused_no_token: ["no token", "토큰 없음"],
    refused_journal: ["no journal", "기록 불가"],

    caps: ["Caps", "주문 상한"],
    max_order_value: ["max_order_value", "1회 주문 금액"],
    max_period_value: ["max_period_value", "기간 주문 금액"],
    max_open_orders: ["max_open_orders", "미체결 주문 수"],
    each_order: ["{} for each order", "주문마다 {}"],

    channel_trades: ["trades", "체결"],
    channel_quotes: ["quotes", "최우선 호가"],
    channel_book: ["book", "호가창"],
    channel_ticker: ["ticker", "현재가"],
    channel_candles: ["candles", "캔들"],
    channel_orders: ["orders", "주문"],
    channel_raw: ["raw", "원본"],
    channel_gateway: ["gateway", "게이트웨이"],
    feeds: ["Feeds", "피드"],
    no_feeds: ["No subscriptions.", "구독이 없습니다."],
    feed: ["Feed", "피드"],
    state: ["State", "상태"],
    age: ["Age", "경과"],
    rate: ["Rate", "수신율"],
    a_second: ["{}/s", "{}/초"],
    lag: ["Lag", "지연"],
    gaps: ["Gaps", "누락"],
    connecting: ["connecting", "연결 중"],
    live: ["live", "실시간"],
    stale: ["stale", "오래됨"],
    fallback: ["fallback", "대체 조회"],
    closed: ["closed", "장 마감"],
    failed: ["failed", "실패"],

    unknown_orders: ["Orders whose outcome is unknown", "결과를 알 수 없는 주문"],
    buy: ["buy", "매수"],
    sell: ["sell", "매도"],
    recent: ["What happened", "최근 기록"],
    no_recent: ["Nothing has gone wrong since the start.", "시작한 뒤로 문제가 없었습니다."],
    actors: ["Actors", "액터"],
    restarts: ["restarts: {}", "재시작 {}회"],

    disconnects: ["Disconnects, last four weeks", "최근 4주 연결 끊김"],
    no_disconnects: ["None.", "없습니다."],
    local_hours: ["By weekday and hour, {}", "요일·시간대별, {}"],
    cause_silent: ["went silent", "응답 없음"],
    cause_no_ack: ["no acknowledgement", "구독 확인 없음"],
    cause_closed: ["closed by the venue", "거래소가 종료"],
    cause_network: ["network", "네트워크"],
    cause_bad_frame: ["bad frame", "잘못된 프레임"],
    cause_taken: ["taken by another program", "다른 프로그램이 점유"],
    cause_venue_error: ["venue's error", "거래소 오류"],

    ms: ["{} ms", "{}ms"],
    s: ["{} s", "{}초"],
    min: ["{} min", "{}분"],
    h: ["{} h", "{}시간"],
    d: ["{} d", "{}일"],
  }),
);

export const language = () => document.documentElement.lang;

/**
 * The words for `key`, with `value` in place of `{}`. An unknown key stands for itself.
 * @param {string} key
 * @param {string | number} [value]
 */
export function say(key, value = "") {
  return WORDS.get(key)?.[language() === "ko" ? 1 : 0].replace("{}", () => String(value)) ?? key;
}

/**
 * The words for `key`, or `otherwise` if it has none.
 * @param {string} key
 * @param {string} otherwise
 */
export function sayOr(key, otherwise) {
  return WORDS.has(key) ? say(key) : otherwise;
}

/**
 * A strategy's or a bot's name as it is, and the runtime's own in the page's language.
 * @param {string} name
 */
export function callerName(name) {
  return name.startsWith("(") ? say(name) : name;
}

/**
 * An exact decimal with its thousands marked. It never becomes a float.
 * @param {string} decimal
 */
export function amount(decimal, currency = "") {
  const [whole, ...fraction] = decimal.split(".");
  return `${[whole.replace(/\B(?=(\d{3})+$)/g, ","), ...fraction].join(".")} ${currency}`.trim();
}

/** @param {number} value */
export function number(value) {
  return value.toLocaleString("en", { maximumFractionDigits: 1 });
}

/** @type {[string, number][]} */
const UNITS = [["d", 86400], ["h", 3600], ["min", 60], ["s", 1]];

/**
 * A length of time, in its two largest units.
 * @param {?number} seconds
 */
export function span(seconds) {
  if (seconds === null) return "–";
  if (seconds < 0.9995) return say("ms", Math.max(0, Math.round(seconds * 1000)));
  if (seconds < 10) return say("s", number(seconds));
  const index = UNITS.findIndex(([, size]) => seconds >= size);
  const parts = UNITS.slice(index, index + 2).map(([unit, size], place) => {
    const count = Math.floor((place ? seconds % UNITS[index][1] : seconds) / size);
    return count ? say(unit, count) : "";
  });
  return parts.join(" ").trim();
}

/**
 * The whole seconds from one time to another.
 * @param {string} earlier
 * @param {string} later
 */
export function between(earlier, later) {
  return span(Math.max(1, Math.round((Date.parse(later) - Date.parse(earlier)) / 1000)));
}

/**
 * The local time of day, with the date unless it is today's.
 * @param {string | number} time
 */
export function clock(time) {
  const date = new Date(time);
  const today = date.toDateString() === new Date().toDateString();
  const day = today ? "" : `${date.toLocaleDateString(language(), { month: "short", day: "numeric" })} `;
  return day + date.toTimeString().slice(0, 8);
}

/** @param {number} day Monday is 0. */
export function weekday(day) {
  return new Date(2024, 0, 1 + day).toLocaleDateString(language(), { weekday: "short" });
}
