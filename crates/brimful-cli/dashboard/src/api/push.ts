// What the server says of push notifications.

export const OUTCOMES = ["sent", "failed", "unregistered", "cancelled"] as const;

export interface Notification extends Record<(typeof OUTCOMES)[number] | "recipients" | "pending", number> {
  id: string;
  title: string | null;
  is_cancelled: boolean;
  created_at: string;
  send_at: string;
}

export interface PushCause {
  code: string;
  count: number;
  reason: string | null;
}

export interface Delivery {
  address: string;
  kind: string;
  attempts: number;
  reason: string | null;
  at: string | null;
}
