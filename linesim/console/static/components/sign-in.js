// The prompt for the console's token, which opens whenever a response demands it.

import { buildUrl, dataVersion, needsToken, sendRequest } from "../api.js";
import { batch, html, useState } from "../preact.js";

const WRONG_TOKEN_MESSAGE = "That is not this console's token.";

function showModal(dialog) {
  queueMicrotask(() => dialog?.isConnected && dialog.showModal());
}

function SignInForm() {
  const [message, setMessage] = useState();
  async function signIn(event) {
    event.preventDefault();
    const token = event.currentTarget.elements.token.value.trim();
    try {
      const headers = new Headers({ Authorization: `Bearer ${token}` }); // throws unless it is Latin-1
      await sendRequest(buildUrl("session"), { method: "POST", headers });
    } catch (error) {
      setMessage([undefined, 401].includes(error.status) ? WRONG_TOKEN_MESSAGE : error.message);
      return;
    }
    batch(() => {
      needsToken.value = false;
      dataVersion.value++;
    });
  }
  return html`
    <form onSubmit=${signIn}>
      <h2>Sign in</h2>
      <p>This console needs its token, which may have changed.</p>
      <div class="toolbar">
        <label>Token <input name="token" type="password" size="30" autocomplete="current-password" required /></label>
        <button class="primary">Sign in</button>
      </div>
      <output class="error">${message}</output>
    </form>`;
}

export const SignInDialog = () =>
  needsToken.value && html`<dialog id="sign-in" closedby="none" ref=${showModal}><${SignInForm} /></dialog>`;
