import { type Query, joinUrl } from "../lib/url";

export const v1 = (path: string[], query?: Query) => joinUrl(["v1", ...path], query);
export const dashboard = (path: string[], query?: Query) => joinUrl(["dashboard", ...path], query);
