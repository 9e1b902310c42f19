//! Sends the SDK's requests for keys through the same HTTP client settings and certificates as the
//! bucket's requests.

use std::error::Error;
use std::time::Duration;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use object_store::client::{HttpConnector as _, ReqwestConnector};
use object_store::{ClientConfigKey, ClientOptions};

pub(super) type Cause = Box<dyn Error + Send + Sync>;

const CONNECT_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Metadata {
    MayBeAsked,
    /// Refuses requests to the instance metadata service. The SDK's chain would otherwise fall back
    /// on it, whatever the settings say.
    IsLeftAlone,
}

#[derive(Clone, Debug)]
struct Sender {
    options: ClientOptions,
    metadata: Metadata,
}

pub(super) fn client(options: &ClientOptions, metadata: Metadata) -> SharedHttpClient {
    let options = options.clone();
    http_client_fn(move |settings, _| {
        let is_users =
            |key| options.get_config_value(&key) != ClientOptions::new().get_config_value(&key);
        let mut options = options.clone();
        if !is_users(ClientConfigKey::ConnectTimeout) {
            options =
                options.with_connect_timeout(settings.connect_timeout().unwrap_or(CONNECT_TIME));
        }
        if let Some(limit) =
            settings.read_timeout().filter(|_| !is_users(ClientConfigKey::ReadTimeout))
        {
            options = options.with_read_timeout(limit);
        }
        SharedHttpConnector::new(Sender { options, metadata })
    })
}

pub(super) async fn send(
    options: &ClientOptions,
    request: http::Request<Bytes>,
) -> Result<http::Response<Bytes>, Cause> {
    let options = match request.uri().scheme_str() {
        Some("http") => options.clone().with_allow_http(true).with_no_system_certificates(true),
        _ => options.clone(),
    };
    url::Url::parse(&request.uri().to_string())?;
    let client = ReqwestConnector::default().connect(&options)?;
    let (head, body) = client.execute(request.map(Into::into)).await?.into_parts();
    Ok(http::Response::from_parts(head, body.bytes().await?))
}

impl Sender {
    async fn answer(self, request: HttpRequest) -> Result<HttpResponse, Cause> {
        let request = request.try_into_http1x()?;
        if self.metadata == Metadata::IsLeftAlone && request.uri().path().starts_with("/latest/") {
            return Err("it leads to no keys".into());
        }
        let request = request.map(|body| Bytes::copy_from_slice(body.bytes().unwrap_or_default()));
        Ok(send(&self.options, request).await?.map(SdkBody::from).try_into()?)
    }
}

impl HttpConnector for Sender {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let answer = self.clone().answer(request);
        HttpConnectorFuture::new(async { answer.await.map_err(ConnectorError::io) })
    }
}
