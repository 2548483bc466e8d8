// The runtime words its causes in English. This puts the phrases that it knows into Korean, and leaves the rest,
// such as a venue's own message, as it came.

/** @import { Incident } from "./types.js" */
import { language, sayOr } from "./words.js";

/**
 * Moorline's phrases, a longer one before any that it contains. `{}` stands for one word, and `$1` for the first.
 * A test checks that each is still in the source.
 */
const OURS = [
  ["nothing heard within the read deadline", "제한 시간 안에 아무것도 받지 못함"],
  ["a subscription was not acknowledged", "구독 확인을 받지 못함"],
  ["a write did not finish in time", "쓰기가 제때 끝나지 않음"],
  ["closed by the venue with code {}", "거래소가 코드 $1(으)로 종료"],
  ["the connection ended without a close frame", "종료 프레임 없이 연결이 끊김"],
  ["a frame broke the WebSocket protocol", "WebSocket 규약에 어긋난 프레임"],
  ["a message was larger than 16 MiB", "16 MiB를 넘는 메시지"],
  ["the venue reported", "거래소 알림:"],
  ["the token was refused", "토큰이 거부됨"],
  ["the credential was refused", "인증이 거부됨"],
  ["the key's one socket is in use, by another program or by a socket that was cut; polling meanwhile", "이 키의 하나뿐인 소켓을 다른 프로그램이나 끊긴 소켓이 쓰고 있어 대체 조회 중"],
  ["another program has taken the key's one socket, so this one polls until a restart; to stream in both, set `gateway` and point that program at it", "다른 프로그램이 이 키의 하나뿐인 소켓을 가져가 재시작할 때까지 대체 조회함. 둘 다 수신하려면 `gateway`를 설정하고 그 프로그램을 연결하세요"],

  ["the connection closed without a reply", "응답 없이 연결이 닫힘"],
  ["no answer within {}", "$1 안에 응답 없음"],
  ["no answer yet", "아직 응답 없음"],
  ["its permit was never reported", "허가를 받고 결과를 알리지 않음"],
  ["outcome unknown", "결과 불명"],
  ["ask the venue what happened before you send a write again", "다시 보내기 전에 거래소에서 결과를 확인하세요"],
  ["cannot reach the venue", "거래소에 연결할 수 없음"],
  ["a read that the order needs has failed", "주문에 필요한 조회가 실패함"],
  ["gave up after {} attempts; the last was", "$1번 시도 후 포기, 마지막 오류:"],
  ["rejected by the venue", "거래소가 거부함"],
  ["the venue refused the credential", "거래소가 인증을 거부함"],
  ["check the key, its permissions and its IP allow-list", "키와 권한, 허용 IP를 확인하세요"],
  ["fix the key and restart", "키를 고치고 재시작하세요"],
  ["the venue's reply cannot be used", "거래소의 응답을 해석할 수 없음"],
  ["there is no access token", "접근 토큰이 없음"],
  ["not sent:", "보내지 않음:"],
  ["{} has no symbol {}; symbols are the venue's own, such as {}", "$1에 $2 종목이 없음. 거래소의 표기를 쓰세요(예: $3)"],
  ["{} is not trading on {}: its status is", "$1은(는) $2에서 거래되지 않음. 상태:"],
  ["there is no price: the book is empty, or nothing has traded", "가격 없음: 호가가 비었거나 체결이 없음"],
  ["{} does not stream {}; its page in docs/ lists what it does", "$1은(는) $2 채널을 제공하지 않음. docs/의 거래소 문서를 보세요"],

  ["a socket waits to connect", "소켓이 연결 순서를 기다리는 중"],
  ["calls wait for quota", "호출이 한도를 기다리는 중"],
  ["{} is at {} of {}", "$1 사용량 $2/$3"],
  ["with {} held for processes that ended", "그중 종료된 프로세스 몫 $1"],
  ["the venue's limits are still being read", "거래소의 한도를 읽는 중"],
  ["earlier calls have not been answered", "앞선 호출에 응답이 없음"],
  ["it starts once the venue has told of its earlier orders", "이전 주문을 거래소에서 확인한 뒤 시작함"],
  ["it starts once its earlier orders have been read from the journal", "이전 주문을 기록에서 읽은 뒤 시작함"],

  ["{} is a dry run, so no write is sent to it", "$1은(는) 모의 실행이라 쓰기 호출을 보내지 않음"],
  ["this key is not in the settings, and", "설정에 없는 키:"],
  ["lets it read and cancel only", "설정으로 조회와 취소만 가능"],
  ["a token that cannot be traced to a key may read and cancel only", "어느 키의 것인지 알 수 없는 토큰은 조회와 취소만 가능"],
  ["needs a key that is in the settings, with `withdrawals = true`", "— 설정에 있고 `withdrawals = true`인 키가 필요함"],
  ["needs `{} = true` in {}", "— $2에 `$1 = true`가 필요함"],
  ["a write to an unlisted path may move money out, so it", "목록에 없는 경로로의 쓰기(출금일 수 있음)"],
  ["moving money out", "출금"],
  ["this address may not connect; add its range to `allow` in [access]", "허용되지 않은 주소. [access]의 `allow`에 추가하세요"],
  ["the token is missing or wrong; begin the path with /token/TOKEN, or send X-Moorline-Token", "토큰이 없거나 틀림. 경로를 /token/TOKEN으로 시작하거나 X-Moorline-Token을 보내세요"],
  ["it reads too slowly", "봇이 너무 느리게 읽음"],
  ["a message of the venue's stream was lost", "거래소 스트림의 메시지가 유실됨"],
  ["the account's stream broke", "계좌 스트림이 끊김"],
  ["the stream broke", "스트림이 끊김"],
  ["the stream stays down", "스트림이 계속 끊겨 있음"],
  ["messages were missed while a socket to the venue was replaced", "거래소 소켓을 교체하는 동안 메시지를 놓침"],
  ["a subscription was dropped", "구독이 끊김"],
  ["the venue refused the key", "거래소가 키를 거부함"],
  ["a subscription was refused", "구독이 거부됨"],
  ["it does not answer; its disk or server may be stalled", "응답 없음. 디스크나 서버가 멈췄을 수 있음"],
  ["so some quota goes unused; use a nearer Redis", "한도 일부를 쓰지 못함. 더 가까운 Redis를 쓰세요"],
  ["each update takes", "갱신마다 걸리는 시간"],
  ["it does not answer; its disk may be stalled, or a frozen Moorline process may hold its lock", "응답 없음. 디스크가 멈췄거나 정지된 Moorline 프로세스가 잠금을 쥐고 있을 수 있음"],
  ["a request on its socket is malformed", "소켓 요청의 형식이 잘못됨"],
  ["a request for a permit is malformed", "허가 요청의 형식이 잘못됨"],
  ["Signature for this request is not valid.", "서명이 유효하지 않음"],
  ["Timestamp for this request is outside of the recvWindow.", "타임스탬프가 recvWindow를 벗어남"],
  ["Timestamp for this request was 1000ms ahead of the server's time.", "타임스탬프가 서버 시각보다 1초 이상 앞섬"],
  ["this call needs a key, and has none", "키가 필요한 호출에 키가 없음"],
  ["this call is not signed", "서명되지 않은 호출"],
  ["the token is not valid", "토큰이 유효하지 않음"],
  ["too many orders are unfinished, or their events unread", "끝나지 않았거나 이벤트를 읽지 않은 주문이 너무 많음"],
  ["it is worth {} {}, {} more has traded, is open or is in doubt, and `{}` is {} in {}", "주문 금액 $1 $2, 체결·미체결·결과 불명 $3, `$4` 상한은 $6 동안 $5"],
  ["it is worth {} {}, and `{}` is {}", "주문 금액 $1 $2, `$3` 상한은 $4"],
  ["{} orders are open or on their way, and `{}` is {}", "미체결이거나 전송 중인 주문 $1건, `$2` 상한은 $3"],
  ["`{}` has no figure for {}; add one to trade in it", "`$1`에 $2 값이 없음. 거래하려면 추가하세요"],
];

/** Those of the operating system and of libraries. */
const OTHERS = [
  ["Connection reset by peer", "상대가 연결을 끊음"],
  ["Connection refused", "연결이 거부됨"],
  ["Connection timed out", "연결 시간 초과"],
  ["I/O error", "입출력 오류"],
  ["database is locked", "데이터베이스가 잠겨 있음"],
  ["Broken pipe", "끊긴 연결에 쓰기 시도"],
  ["Network is unreachable", "네트워크에 연결할 수 없음"],
  ["Failed to connect to host", "호스트 연결 실패"],
  ["Failed resolving hostname", "호스트 이름 조회 실패"],
  ["Timeout while establishing connection", "연결 시간 초과"],
  ["panic:", "패닉:"],
];

const PATTERNS = [...OURS, ...OTHERS].map(([english, korean]) => {
  const pieces = english.split("{}").map((piece) => piece.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return { pattern: new RegExp(pieces.join("([^\\s,]+)"), "g"), korean };
});

/** @param {string} text */
export function sayCause(text) {
  if (language() !== "ko") return text;
  return PATTERNS.reduce((said, { pattern, korean }) => said.replace(pattern, korean), text);
}

/** @param {string} channel Such as `trades` or `candles:1m`. */
export function sayChannel(channel) {
  return channel.replace(/^[a-z]+/, (name) => sayOr(`channel_${name}`, name));
}

/** @param {Incident} incident */
export function sayDetail({ kind, detail }) {
  const listsFeeds = kind === "feed_down" || kind === "feed_failed";
  return sayCause(listsFeeds ? detail.replace(/(?<=^|, )\S+/g, sayChannel) : detail);
}
