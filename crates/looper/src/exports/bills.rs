//! Tokens and money by agent, with what was billed kept apart from list prices.

use loopwarden_core::usage::{Tokens, dollars};
use serde::{Deserialize, Serialize};

use crate::desk::{Call, Purpose};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bills(Vec<Bill>);

/// A figure is `None` once any of its calls lacked one, so that a part never reads as the whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Bill {
    pub purpose: Purpose,
    pub agent: String,
    pub tokens: Option<Tokens>,
    pub list_usd: Option<f64>,
    pub billed_usd: Option<f64>,
    pub tool_errors: u32,
}

impl Bills {
    pub fn add(&mut self, calls: &[Call]) {
        // A call that was turned away before it used anything leaves nothing unknown.
        for Call { purpose, seat, reply, tool_errors, .. } in
            calls.iter().filter(|it| it.reply.refusal.is_none() || it.reply.cost.seen() > 0.0)
        {
            let (tokens, list_usd, billed_usd) =
                (reply.usage.tokens, reply.list_usd, reply.billed_usd);
            self.add_one(Bill {
                purpose: *purpose,
                agent: seat.to_string(),
                tokens,
                list_usd,
                billed_usd,
                tool_errors: *tool_errors,
            });
        }
    }

    pub(super) fn add_one(&mut self, new: Bill) {
        let Some(bill) =
            self.0.iter_mut().find(|it| it.purpose == new.purpose && it.agent == new.agent)
        else {
            return self.0.push(new);
        };
        bill.tokens = bill.tokens.zip(new.tokens).map(|(a, b)| a + b);
        bill.list_usd = bill.list_usd.zip(new.list_usd).map(|(a, b)| a + b);
        bill.billed_usd = bill.billed_usd.zip(new.billed_usd).map(|(a, b)| a + b);
        bill.tool_errors += new.tool_errors;
    }

    /// A Markdown table, or nothing if no agent ran.
    pub(super) fn table(&self) -> Option<String> {
        let row = |bill: &Bill| {
            let role = ["Worker", "Verifier", "Judge"][bill.purpose as usize];
            let tokens = bill.tokens.map(|it| {
                [it.input, it.output, it.cache_read, it.cache_write].map(|n| n.to_string())
            });
            let tokens = tokens.unwrap_or(["unknown"; 4].map(str::to_owned)).join(" | ");
            let [list, billed] =
                [bill.list_usd, bill.billed_usd].map(|usd| usd.map_or("unknown".into(), dollars));
            format!(
                "| {role} | {} | {tokens} | {list} | {billed} | {} |\n",
                super::report::inert(&bill.agent),
                bill.tool_errors
            )
        };
        let head = "| Role | Agent | In | Out | Cache read | Cache write | List price | Billed | Tool errors |\n|---|---|---|---|---|---|---|---|---|\n";
        (!self.0.is_empty()).then(|| head.to_owned() + &self.0.iter().map(row).collect::<String>())
    }
}
