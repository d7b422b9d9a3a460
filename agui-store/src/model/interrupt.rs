//! Questions for a person: as the host asks them, and as the store keeps them.

use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::call::ToolCall;
use crate::debug::debug_only;
use crate::json::object;
use crate::{Id, Timestamp};

/// Something to ask as a run ends. The store gives it an id, which makes it an [`Interrupt`].
#[derive(Clone)]
#[must_use]
pub struct Pause {
    pub(crate) reason: String,
    pub(crate) message: Option<String>,
    pub(crate) call: Option<ToolCall>,
    pub(crate) allows_edits: bool,
    pub(crate) expires_in: Option<Duration>,
    pub(crate) response_schema: Option<Value>,
    pub(crate) metadata: Option<Value>,
    pub(crate) subagent_run_id: Option<String>,
}
debug_only!(Pause: reason, call, expires_in);

impl Pause {
    /// Asks whether this exact call may go ahead. Its reason is `tool_call`.
    pub fn approval(call: ToolCall) -> Self {
        Self { call: Some(call), ..Self::new("tool_call") }
    }

    /// Asks a question whose answer comes back as given. Its reason is `input_required`.
    pub fn question(message: impl Into<String>) -> Self {
        Self::new("input_required").message(message)
    }

    fn new(reason: &str) -> Self {
        Self {
            reason: reason.to_owned(),
            message: None,
            call: None,
            allows_edits: false,
            expires_in: None,
            response_schema: None,
            metadata: None,
            subagent_run_id: None,
        }
    }

    /// The text to show the person.
    pub fn message(self, message: impl Into<String>) -> Self {
        Self { message: Some(message.into()), ..self }
    }

    /// Replaces the protocol's `reason`.
    pub fn reason(self, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..self }
    }

    /// How long it can be answered, instead of the store's default. A century at most.
    pub fn expires_in(self, duration: Duration) -> Self {
        Self { expires_in: Some(duration), ..self }
    }

    /// Lets an approval replace the call's arguments with its `editedArgs`.
    pub fn allow_edits(self) -> Self {
        Self { allows_edits: true, ..self }
    }

    /// A JSON Schema object for the client's form. The store does not enforce it: use
    /// [`Options::check_answers`](crate::Options::check_answers).
    pub fn response_schema(self, schema: Value) -> Self {
        Self { response_schema: Some(schema), ..self }
    }

    /// A JSON object that the client receives with the interrupt.
    pub fn metadata(self, metadata: Value) -> Self {
        Self { metadata: Some(metadata), ..self }
    }

    /// The subagent that is asking.
    pub fn subagent_run_id(self, id: impl Into<String>) -> Self {
        Self { subagent_run_id: Some(id.into()), ..self }
    }
}

/// A question that a run ended with.
///
/// It serializes as the protocol's interrupt, which names the call by its id and says nothing of who
/// raised it.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Interrupt {
    /// Minted by the store: unguessable, and never repeated.
    pub id: Id,
    /// The protocol's reason, such as `tool_call`.
    pub reason: String,
    /// The text to show the person.
    pub message: Option<String>,
    /// The pinned call, if this asks for approval.
    pub call: Option<ToolCall>,
    /// Whether an approval may replace the call's arguments.
    pub allows_edits: bool,
    /// From this moment it cannot be answered.
    pub expires_at: Timestamp,
    /// The host's schema for the answer.
    pub response_schema: Option<Value>,
    /// The host's metadata.
    pub metadata: Option<Value>,
    /// The subagent that asked.
    pub subagent_run_id: Option<String>,
    /// The run that raised it.
    pub run_id: Id,
    /// That run's actor. A run without one passes on the `raised_by` of its first decision.
    pub raised_by: Option<Id>,
    /// When it was raised.
    pub raised_at: Timestamp,
}
debug_only!(Interrupt: id, reason, call, expires_at, run_id);

impl Interrupt {
    pub(crate) fn to_json(&self) -> Value {
        Value::Object(object([
            ("id", self.id.as_str().into()),
            ("reason", self.reason.as_str().into()),
            ("message", self.message.as_deref().into()),
            ("toolCallId", self.call.as_ref().map(|call| call.id.as_str()).into()),
            ("responseSchema", self.response_schema.clone().into()),
            ("expiresAt", self.expires_at.to_string().into()),
            ("metadata", self.metadata.clone().into()),
            ("subagentRunId", self.subagent_run_id.as_deref().into()),
        ]))
    }
}

impl Serialize for Interrupt {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}
