// Signs the user in with OpenID Connect, and then shows the chat.
import { createRoot } from "react-dom/client";
import { AuthProvider, useAuth } from "react-oidc-context";
import { Chat } from "./Chat.jsx";

// The defaults match `make run` and `npm run issuer`. Override them in .env.
const FUNCTION_URL = import.meta.env.VITE_FUNCTION_URL ?? "http://127.0.0.1:8080";
const ISSUER = import.meta.env.VITE_AUTH_ISSUER ?? "http://localhost:9000";
const CLIENT_ID = import.meta.env.VITE_AUTH_CLIENT_ID ?? "web-chat";

function App() {
  const { user, isLoading, error, signinRedirect, removeUser } = useAuth();
  return (
    <>
      <header>
        <h1>Order support</h1>
        {user && <span>{user.profile.email ?? user.profile.sub}</span>}
        {user && <button onClick={() => removeUser()}>Sign out</button>}
      </header>
      {user ? (
        <Chat
          api={`${FUNCTION_URL.replace(/\/$/, "")}/ai-sdk`}
          idToken={user.id_token}
          onSignIn={() => signinRedirect()}
        />
      ) : (
        <main className="sign-in">
          <p>Sign in to ask about your orders.</p>
          <button className="primary" disabled={isLoading} onClick={() => signinRedirect()}>
            Sign in
          </button>
          {error && <p role="alert">Sign-in failed: {error.message}</p>}
        </main>
      )}
    </>
  );
}

createRoot(document.getElementById("root")).render(
  <AuthProvider
    authority={ISSUER}
    client_id={CLIENT_ID}
    redirect_uri={location.origin + location.pathname}
    scope="openid email"
    onSigninCallback={() => history.replaceState(null, "", location.pathname)}
  >
    <App />
  </AuthProvider>,
);
