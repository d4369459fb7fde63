// Calls to the gateway. The token lasts as long as the tab.

export class SignedOut extends Error {}

export const signIn = (token) => sessionStorage.setItem("token", token.trim());

export async function call(action, ask = {}) {
  const token = sessionStorage.getItem("token");
  if (!token || !/^[ -~]+$/.test(token)) throw new SignedOut();
  const response = await fetch(`api/${action}`, {
    method: "POST",
    headers: { "x-onward-token": token },
    body: JSON.stringify(ask),
  });
  if (response.status === 401) throw new SignedOut();
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.error.message.replace(/^Onward: /, ""));
  return answer;
}
