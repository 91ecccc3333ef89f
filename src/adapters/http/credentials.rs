//! What a URL holds before its `@`.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::domain::Secret;

/// No git host's tokens are shorter.
const SHORTEST_TOKEN: usize = 20;
/// A shorter word is a token too if it has this length and a digit.
const SHORTEST_MIXED_TOKEN: usize = 12;

/// A URL that is safe to show, and the credentials that it held, as written and decoded.
pub fn split_credentials(address: &str) -> (String, Vec<Secret>) {
    let Ok(mut url) = Url::parse(address) else {
        return (address.to_owned(), Vec::new());
    };
    if !url.scheme().starts_with("http") || (url.password().is_none() && url.username().is_empty())
    {
        return (address.to_owned(), Vec::new());
    }
    let token = has_token_as_user(&url).then(|| url.username());
    let mut secrets = Vec::new();
    for written in token.into_iter().chain(url.password()) {
        secrets.push(Secret::from(written));
        secrets.push(Secret::from(
            percent_decode_str(written).decode_utf8_lossy(),
        ));
    }
    let _ = url.set_password(None);
    let _ = url.set_username("");
    (url.to_string(), secrets)
}

/// Azure Repos and Bitbucket put an account's name there, and masking that would garble reports.
fn has_token_as_user(url: &Url) -> bool {
    let user = url.username();
    let host = url.host_str().unwrap_or_default();
    let mut public_words = host.split('.').chain(url.path().split('/'));
    if user.contains("%40") || public_words.any(|word| word.eq_ignore_ascii_case(user)) {
        return false;
    }
    let has_digit = user.contains(|c: char| c.is_ascii_digit());
    user.len() >= SHORTEST_TOKEN || (has_digit && user.len() >= SHORTEST_MIXED_TOKEN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_a_secret_only_if_it_is_a_token() {
        let token = "ghp_abcdefghijklmnopqrstuvwxyz";
        for (user, expected) in [
            ("acme", vec![]),
            ("contoso-engineering-2024", vec![]),
            ("jane.doe%40example.com", vec![]),
            (token, vec![token]),
            (
                &format!("{token}:x-oauth-basic"),
                vec![token, "x-oauth-basic"],
            ),
            ("x-access-token:p%40ss", vec!["p%40ss", "p@ss"]),
        ] {
            let rest = "git.example/contoso-engineering-2024/_git/shop";
            let (shown, secrets) = split_credentials(&format!("https://{user}@{rest}"));
            let mut secrets: Vec<_> = secrets.iter().map(Secret::expose).collect();
            secrets.dedup();
            assert_eq!((shown, secrets), (format!("https://{rest}"), expected));
        }
    }
}
